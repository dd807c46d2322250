"""Two real processes under torchrun, on loopback."""

import os
import subprocess
import sys

import fits
import numpy as np
import pytest
from click.testing import CliRunner

import unspeck
from unspeck.cli.main import unspeck as command
from unspeck.metrics import psnr


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([*launcher, *arguments], env=loopback, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def of_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(fits.__file__, folder)
    return lambda name: [dict(np.load(folder / f"{name} {rank}.npz")) for rank in (0, 1)]


@pytest.mark.parametrize("name", sorted(fits.FITS.keys() - {"dre"}))
def test_two_ranks_take_the_gradients_and_reach_the_model_of_one(name, of_ranks):
    (first, second), alone = of_ranks(name), fits.outcome(name)
    np.testing.assert_equal(first, second)
    assert first.keys() == alone.keys()
    for key, expected in alone.items():
        error = np.linalg.norm(first[key].astype(float) - expected)
        assert error <= 1e-3 * np.linalg.norm(expected.astype(float)), key


def test_ranks_split_the_batch(of_ranks):
    assert [set(facts["widths"]) for facts in of_ranks("facts")] == [{3}, {4}]


def test_ranks_stop_by_one_clock(of_ranks):
    assert [facts["steps"] for facts in of_ranks("facts")] == [20, 20]


def test_ranks_that_would_draw_other_batches_are_refused(of_ranks):
    assert all("The ranks differ" in str(facts["refusal"]) for facts in of_ranks("facts"))


def test_a_callers_process_group_is_left_alone(of_ranks):
    found = of_ranks("facts")[1]
    for key, expected in fits.arrays_of(fits.fit("dae")).items():
        np.testing.assert_allclose(found[key], expected, atol=1e-4)


def test_the_command_writes_and_prints_once(folder, grey, grey_model, quick, tmp_path):
    output, settings = tmp_path / "out" / "m.safetensors", [f"--set={name}={value}" for name, value in quick.items()]
    assert torchrun("-m", "unspeck", "fit", folder, "-o", output, "--device", "cpu", *settings).count("Wrote") == 1
    assert list(output.parent.iterdir()) == [output]
    two, one = (psnr(grey[0], model.transform(grey[1]), data_range=255) for model in (unspeck.load(output), grey_model))
    assert two == pytest.approx(one, abs=0.5)


@pytest.mark.parametrize(
    "words", ["clean raw", "fit raw --method rpca", "fit raw --method dre", "fit table.csv", "demo"]
)
def test_what_cannot_be_shared_is_refused(words, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    (folder.parent / "table.csv").write_text("a,b\n1,2\n")
    result = CliRunner().invoke(command, f"{words} -o out", env={"TORCHELASTIC_RUN_ID": "job", "WORLD_SIZE": "2"})
    assert (result.exit_code, "without torchrun" in result.stderr) == (2, True)
    assert not (folder.parent / "out").exists()
