"""A killed run goes on from where it stopped."""

import multiprocessing
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from click.testing import CliRunner
from pictures import Capper, noise
from PIL import Image

from unspeck import MixtureAutoencoder, OutputError, clean_files
from unspeck.cli.main import unspeck
from unspeck.data import repair, source
from unspeck.workflow.journal import Journal

# The command, in blocks of one frame. It halts at its ninth patch, so that the kill finds it at a known place.
HALTING = """
import itertools, time
from unspeck.cli.main import main
from unspeck.data import repair, source
from unspeck.workflow.journal import Journal

def keep_patch(*arguments, keep=Journal.keep_patch, calls=itertools.count(1), **options):
    if next(calls) == 9:
        print("halted", flush=True)
        time.sleep(600)
    keep(*arguments, **options)

source.BLOCK_VALUES = repair.BLOCK_VALUES = 10_000
Journal.keep_patch = keep_patch
main()
"""


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    for module in (source, repair):
        monkeypatch.setattr(module, "BLOCK_VALUES", 10_000)
    monkeypatch.chdir(tmp_path)


def contents(root):
    """Hidden files and empty folders too."""
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in Path(root).rglob("*")}


def count_frames(monkeypatch, method):
    frames, original = [], method.repair
    monkeypatch.setattr(
        method, "repair", lambda self, blocks, beyond: frames.extend(map(len, blocks)) or original(self, blocks, beyond)
    )
    return frames


def test_the_command_goes_on_within_a_stack_with_the_model_that_it_fitted(folder, grey, monkeypatch):
    tifffile.imwrite(folder / "stack.tif", np.tile(grey[1], (3, 1, 1)), photometric="minisblack")
    options = "--masks run/masks --report run/report.html --set max_iter=20 --set width=8 --set temporal=true --json"
    arguments = f"clean raw -o run/out {options}".split()
    expected = CliRunner().invoke(unspeck, arguments).stdout
    Path("run").rename("expected")

    with subprocess.Popen([sys.executable, "-c", HALTING, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "halted\n"
            assert "Another run is writing" in CliRunner().invoke(unspeck, arguments).stderr
        finally:
            process.kill()
    assert [name for name in sorted(os.listdir("run/out")) if name[0] != "."] == ["a.png", "b.png", "c.png"]
    finished = os.stat("run/out/a.png")

    frames = count_frames(monkeypatch, MixtureAutoencoder)
    monkeypatch.setattr(MixtureAutoencoder, "_fit", None)
    assert CliRunner().invoke(unspeck, arguments, catch_exceptions=False).stdout == expected
    assert sum(frames) == 3 + 9 - 8
    assert os.stat("run/out/a.png").st_ctime_ns == finished.st_ctime_ns
    assert contents("run") == contents("expected")


@pytest.fixture
def mixed():
    """Small files that share a unit, a store, and a stack that takes several."""
    Path("raw").mkdir()
    for number in range(2):
        Image.fromarray(noise((30, 30), "u1") + number).save(f"raw/{number}.png")
    zarr.create_array("raw/store.zarr", data=noise((2, 40, 40), "u1"))
    np.save("raw/tall.npy", noise((3, 90, 90), "u1"))


def run(**options):
    return clean_files("raw", "run/out", Capper(), **{"masks": "run/masks"} | options)


def killed_at(step, **options):
    """Run in a child that is killed at one of its steps: before and after each renaming, and after each note."""

    def child():
        steps = count()

        def mortal(function):
            def stepping(*arguments, **named):
                if function is os.replace and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                function(*arguments, **named)
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

            return stepping

        Path.replace = mortal(os.replace)
        Journal.keep_patch, Journal.note = mortal(Journal.keep_patch), mortal(Journal.note)
        run(**options)

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def test_a_kill_at_any_step_changes_nothing_in_the_end(mixed):
    summary, expected = run().as_json(), contents("run")
    for step in count():
        Path("run").rename(f"before {step}")
        if not killed_at(step):
            break
        visible = {name: content for name, content in contents("run").items() if ".unspeck" not in name}
        assert visible.items() <= expected.items()
        assert (run().as_json(), contents("run")) == (summary, expected)
    assert step > 25


@pytest.mark.parametrize("change", ["input", "setting", "place"])
def test_a_changed_job_is_not_mixed_with_the_old_one(mixed, change, monkeypatch):
    assert killed_at(21)
    options = {"setting": {"threshold": 0.4}, "place": {"masks": "run/other"}}.get(change, {})
    if change == "input":
        then = os.stat("raw/tall.npy")
        np.save("raw/tall.npy", np.load("raw/tall.npy")[::-1])
        os.utime("raw/tall.npy", ns=(then.st_atime_ns, then.st_mtime_ns))
    before = sorted(Path("run").glob("*/*"))
    with pytest.raises(OutputError, match="already exists"):
        run(**options)
    assert sorted(Path("run").glob("*/*")) == before
    frames = count_frames(monkeypatch, Capper)
    run(overwrite=True, **options)
    assert sum(frames) == 7
    assert not [name for name in contents("run/out") if ".unspeck" in name]


@pytest.mark.parametrize("name", ["0.png", "tall.npy"], ids=["over a finished file", "where none was written"])
def test_a_file_that_someone_put_there_meanwhile_is_not_replaced(mixed, name):
    assert killed_at(21)
    Path("run/out", name).write_text("precious")
    with pytest.raises(OutputError, match=f"{name} already exists"):
        run()
    assert Path("run/out", name).read_text() == "precious"
    Path("run/out", name).unlink()
    assert len(run().files) == 4


def test_an_error_in_the_cleaner_stops_the_run_and_blames_no_file(mixed, monkeypatch):
    def failing(self, blocks, beyond, original=Capper.repair):
        if blocks[0].shape[1] == 90:
            raise ValueError("a fault")
        return original(self, blocks, beyond)

    with monkeypatch.context() as patch:
        patch.setattr(Capper, "repair", failing)
        with pytest.raises(ValueError, match=r"^a fault"):
            run()
    assert not list(Path("run").rglob("*.partial"))
    frames = count_frames(monkeypatch, Capper)
    assert (len(run().files), sum(frames)) == (4, 3)


def test_the_record_can_lie_in_a_folder_named_like_a_uri(mixed):
    assert len(clean_files("raw", "file:out", Capper()).files) == 4


def test_no_result_lands_in_the_input_folder_from_the_one_above():
    Path("raw/raw").mkdir(parents=True)
    np.save("raw/raw/a.npy", noise((30, 30), "u1"))
    with pytest.raises(OutputError, match="is the input folder"):
        clean_files("raw", ".", Capper())
    assert os.listdir("raw") == ["raw"]
