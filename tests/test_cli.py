"""The command, in process for its verbs and as a real process for kills and full disks."""

import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from scipy import ndimage

from unspeck.cli.main import unspeck

NEUTRON = Path(__file__).parents[2] / "shared" / "data" / "neutron"
COMMAND = [sys.executable, "-m", "unspeck"]


def run(*arguments):
    return CliRunner().invoke(unspeck, [str(argument) for argument in arguments], catch_exceptions=False)


def test_fit_then_clean_equals_clean(folder, tmp_path):
    options, model = ("--set", "max_iter=30", "--seed", 3), tmp_path / "m.safetensors"
    assert run("fit", folder, "-o", model, *options).exit_code == 0
    assert "stuck values at 0 and 255" in run("inspect", model).stdout
    assert run("clean", folder, "-o", tmp_path / "two", "--model", model).exit_code == 0
    assert run("clean", folder, "-o", tmp_path / "one", *options).stdout.startswith("Cleaned 3 files: replaced 3,")
    assert (tmp_path / "one" / "b.png").read_bytes() == (tmp_path / "two" / "b.png").read_bytes()


def test_fit_leaves_a_thumbnail_out(grey, colour, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(grey[1][0])
        writer.write(colour[1][0, :9, :9], subfiletype=1)
    assert "1-channel uint8" in run("fit", tmp_path / "a.tif", "-o", tmp_path / "m", "--set", "max_iter=2").stdout


def test_higher_sensitivity_replaces_more(folder, model_file, tmp_path):
    def replaced(level):
        result = run("clean", folder, "-o", tmp_path / level, "--model", model_file, "--sensitivity", level, "--json")
        return sum(file["replaced"] for file in json.loads(result.stdout)["files"])

    assert replaced("0.01") < replaced("0.5") < replaced("0.99")


def test_missing_values_are_counted_and_filled_on_request(grey, tmp_path):
    np.save(path := tmp_path / "a.npy", np.where(np.eye(96, 120), np.nan, grey[1]))
    assert "Kept 288 missing" in run("clean", path, "-o", tmp_path / "kept.npy", "--set", "max_iter=5").stdout
    assert (
        "Filled 288" in run("clean", path, "-o", tmp_path / "full.npy", "--set", "max_iter=5", "--fill-missing").stdout
    )
    assert [np.isnan(np.load(tmp_path / name)).sum() for name in ("kept.npy", "full.npy")] == [288, 0]


def test_inspect_shows_layouts_and_bad_files(folder):
    assert "3  PNG, 96 rows x 120 columns, 1-channel uint8" in run("inspect", folder).stdout
    (folder / "bad.npy").touch()
    result = run("inspect", folder, "--json")
    assert (result.exit_code, list(json.loads(result.stdout)["failures"])) == (1, [str(folder / "bad.npy")])


def test_the_demo_beats_a_median(tmp_path):
    scores = json.loads(run("demo", "-o", tmp_path, "--set", "max_iter=60", "--json").stdout)["psnr"]
    assert scores["unspeck"] > scores["3 x 3 median"] + 5
    assert {path.name for path in tmp_path.iterdir()} == {"corrupted", "cleaned", "report.html", "before-after.png"}
    assert "already exists" in run("demo", "-o", tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("clean absent -o out", 1, "absent does not exist"),
        ("clean raw -o raw", 1, "input folder"),
        ("clean raw -o out --model absent", 1, "no model file absent"),
        ("clean raw -o out --model raw/a.png", 1, "raw/a.png"),
        ("fit raw -o raw/a.png --overwrite", 1, "one of the inputs"),
        ("clean raw", 2, "--output"),
        ("clean raw -o out --sensitivity 2", 2, "0.01<=x<=0.99"),
        ("clean raw -o out --set width", 2, "NAME=VALUE"),
        ("clean raw -o out --set model=3", 2, "no option 'model'"),
    ],
)
def test_errors_have_a_message_and_a_status(folder, monkeypatch, arguments, status, message):
    monkeypatch.chdir(folder.parent)
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_one_bad_file_sets_the_status(folder, model_file, tmp_path):
    (folder / "b.png").write_text("not a picture, whatever its name says")
    command = [*COMMAND, "clean", folder, "-o", tmp_path / "out", "--model", model_file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stdout.startswith("Cleaned 2 files")
    assert result.stderr.startswith(f"Cannot read {folder / 'b.png'}")


def test_running_out_of_room_leaves_no_partial_file(grey, model_file, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    tifffile.imwrite(tmp_path / "a.tif", grey[1], photometric="minisblack")
    command = [*COMMAND, "clean", tmp_path / "a.tif", "-o", tmp_path / "out", "--model", model_file]
    result = subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: Cannot write {tmp_path / 'out' / 'a.tif'}")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("kill", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_nothing_under_a_final_name(grey, model_file, tmp_path, kill):
    np.save(tmp_path / "a.npy", np.tile(grey[1], (100, 4, 4)))
    output = tmp_path / "out"
    command = [*COMMAND, "clean", tmp_path / "a.npy", "-o", output, "--model", model_file]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts) as process:
        while process.poll() is None and not any(path.stat().st_size for path in output.glob("*.partial")):
            time.sleep(0.01)
        process.send_signal(kill)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert {path.suffix for path in output.iterdir()} == {".resume", *[".partial"] * (kill == signal.SIGKILL)}


def allow_interrupts():
    """A test run in the background inherits an order to ignore Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.skipif(not NEUTRON.is_dir(), reason="the neutron radiographs are not beside the repository")
def test_real_spots_go_and_real_texture_stays(tmp_path):
    assert run("clean", NEUTRON, "-o", tmp_path, "--set", "max_iter=600", "--set", "batch_size=1024").exit_code == 0
    before, after = (tifffile.imread(root / "exp120s_ob.tif")[:800].astype(float) for root in (NEUTRON, tmp_path))
    excess, left = (frame - ndimage.median_filter(frame, 5) for frame in (before, after))
    noise = 1.4826 * np.median(np.abs(excess))
    assert np.sum(left > 8 * noise) < 0.1 * np.sum(excess > 8 * noise)
    assert np.mean((before != after)[excess < noise]) < 3e-3


def test_a_folder_of_tables_is_told_how_to_clean_them(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("x,y\n1,2\n")
    result = run("fit", tmp_path / "in", "-o", tmp_path / "out")
    assert (result.exit_code, "Give tables to `unspeck clean`" in result.output) == (1, True)
