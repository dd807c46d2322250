import json
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from fits import FITS, SMALL, fit

import unspeck
from unspeck.cli.main import unspeck as command
from unspeck.learning.checkpoints import Checkpoint
from unspeck.learning.state import record, restore


class Killed(BaseException):
    pass


def watched(monkeypatch, path, job, kill_at=None):
    """Run `job`, to be saved and stopped at its `kill_at`th chance. Return its result and the chances that it had."""
    chances, save_if_due = count(1), Checkpoint.save_if_due

    def save_and_stop(self):
        if next(chances) == kill_at:
            self.due = 0
            save_if_due(self)
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save_if_due", save_and_stop)
        try:
            with unspeck.checkpoint(path):
                return job(), next(chances) - 1
        except Killed:
            return None, kill_at


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors.checkpoint"


@pytest.mark.parametrize("name", FITS)
def test_a_fit_that_is_stopped_twice_ends_as_one_that_is_not(name, path, monkeypatch):
    for constant, value in {
        "learning.fitting.NOVICE_STEPS": 5,
        "learning.fitting.SCREEN_AT": (0, 4, 26),
        "learning.training.STEPS_PER_CHECK": 7,
        "estimators.deep_robust_encoder.LARGEST_WHOLE_BATCH": 10,
    }.items():
        monkeypatch.setattr(f"unspeck.{constant}", value)
    whole, steps = watched(monkeypatch, path, lambda: fit(name))
    first, second = max(steps // 5, 1), steps * 3 // 5
    for kill_at in (first, second):
        watched(monkeypatch, path, lambda: fit(name), kill_at)
    resumed, rest = watched(monkeypatch, path, lambda: fit(name))
    assert rest == steps - first - second
    np.testing.assert_equal(resumed.get_state(), whole.get_state())
    assert not list(path.parent.iterdir())


def test_a_resumed_fit_has_only_the_rest_of_max_seconds(path, monkeypatch):
    monkeypatch.setattr("unspeck.learning.training.monotonic", count().__next__)
    watched(monkeypatch, path, lambda: fit("dae", max_seconds=20), 15)
    assert watched(monkeypatch, path, lambda: fit("dae", max_seconds=20))[1] == 5


def test_a_short_fit_writes_and_hashes_nothing(path, monkeypatch):
    monkeypatch.delattr("unspeck.learning.checkpoints.digest")
    with unspeck.checkpoint(path, seconds=10**6):
        fit("dae")
        assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("job", "what"),
    [
        (lambda: fit("dae", masking=0.4), "masking"),
        (lambda: fit("dae", random_state=1), "random_state"),
        (lambda: fit("rda"), "method"),
        (lambda: unspeck.baselines.DAE(device="cpu", **FITS["dae"][2]).fit(SMALL[::-1]), "data"),
    ],
)
def test_another_fits_checkpoint_is_refused_and_kept(job, what, path, monkeypatch):
    watched(monkeypatch, path, lambda: fit("dae"), 5)
    before = path.read_bytes()
    with pytest.raises(unspeck.InputError, match=f"differs in: {what}\\."), unspeck.checkpoint(path):
        job()
    assert path.read_bytes() == before


def test_a_file_that_is_no_sound_checkpoint_is_refused_and_kept(path, model_file, monkeypatch):
    watched(monkeypatch, path, lambda: fit("dae"), 5)
    sound = path.read_bytes()
    for content in (b"", sound[:-9], sound[:-1] + bytes([sound[-1] ^ 1]), model_file.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(unspeck.InputError, match="damaged"), unspeck.checkpoint(path):
            fit("dae")
        assert path.read_bytes() == content


def test_state_keeps_memory_layout_and_keys_that_are_numbers():
    tensors, matrix = [], torch.arange(6.0).view(2, 3).T
    state = json.loads(json.dumps(record({0.1: [matrix, np.inf]}, tensors)))
    copy, number = restore({}, state, [each.contiguous() for each in tensors], torch.device("cpu"))[0.1]
    assert (copy.tolist(), copy.stride(), number) == (matrix.tolist(), (1, 3), np.inf)


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def test_a_killed_command_goes_on_and_writes_the_same_file(folder, path, tmp_path, caplog):
    output, whole = path.with_suffix(""), tmp_path / "whole.safetensors"
    arguments = ["fit", folder, "--set", "max_iter=320", "--set", "width=8", "--set", "depth=1", "--device", "cpu"]
    eager = "import unspeck; unspeck.checkpoint.__wrapped__.__kwdefaults__['seconds'] = 0.1; import unspeck.__main__"
    with subprocess.Popen([sys.executable, "-c", eager, *map(str, arguments), "-o", output]) as process:
        while process.poll() is None and not path.exists():
            time.sleep(0.005)
        process.kill()
    assert (path.exists(), output.exists()) == (True, False)

    refused = run(*arguments, "-o", output, "--overwrite")
    assert (refused.exit_code, "Add --resume" in refused.stderr) == (2, True)
    assert "differs in: random_state" in run(*arguments, "-o", output, "--resume", "--seed", 1).stderr
    assert run(*arguments, "-o", output, "--resume").exit_code == 0
    assert "Going on from" in caplog.text
    assert run(*arguments, "-o", whole, "--resume").exit_code == 0  # with no checkpoint
    assert output.read_bytes() == whole.read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_method_with_no_network_says_that_it_has_no_checkpoint(folder, path, tmp_path, caplog):
    result = run("fit", folder, "-o", tmp_path / "m.safetensors", "--method", "rpca", "--resume")
    assert (result.exit_code, "no checkpoint" in result.stderr) == (2, True)
    with unspeck.checkpoint(path):
        unspeck.RobustPCA().fit(SMALL[:10, :4, :4])
    assert "no checkpoint" in caplog.text


def test_a_model_saved_under_the_name_of_the_checkpoint_stays(path):
    frames = np.random.default_rng(0).integers(0, 256, (1, 32, 32), np.uint8)
    with unspeck.checkpoint(path):
        unspeck.save(model := unspeck.MixtureAutoencoder(max_iter=2, width=8).fit(frames), path)
    np.testing.assert_array_equal(unspeck.load(path).transform(frames), model.transform(frames))
