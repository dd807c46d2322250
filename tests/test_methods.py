"""What every method owes its users, through each interface."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from sklearn.utils.estimator_checks import parametrize_with_checks

import unspeck
from unspeck import InputError, clean_images
from unspeck.cli import main, options
from unspeck.models.methods import METHODS, new_model

NETWORK = {"max_iter": 30, "width": 8}
BRIEF = {
    "rae": NETWORK,
    "rda": NETWORK | {"n_rounds": 2},
    "rae-cha": NETWORK,
    "rpca": {},
    "nrpca": {"max_iter": 10, "n_rounds": 1},
}
methods = pytest.mark.parametrize("method", BRIEF)


def brief(method, **more):
    return new_model(method).set_params(**BRIEF[method] | more)


def run(*arguments):
    return CliRunner().invoke(main.unspeck, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def frames():
    """Frames of one scene under changing light, with a few hot pixels."""
    rng = np.random.default_rng(0)
    scene = 1000 + 40 * np.add.outer(np.arange(12), np.arange(10))
    light = rng.uniform(0.9, 1.1, (40, 1, 1)) * scene + rng.normal(scale=5, size=(40, 12, 10))
    return unspeck.corruption.spots(light.astype(np.uint16), 0.02, heights=(20_000, 40_000), random_state=0)


def test_the_command_offers_every_method():
    assert set(options.CLEANERS) == {"mixture", *BRIEF}
    assert {*options.CLEANERS, *options.LEARNERS, "table"} == set(METHODS)


@parametrize_with_checks([brief(method, **({"max_iter": 3} if method != "rpca" else {})) for method in BRIEF])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@methods
def test_fit_save_and_clean_from_the_command_line(method, frames, tmp_path):
    (tmp_path / "raw").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / "raw" / f"{number:02}.png")
    settings = ["--method", method, *(f"--set={name}={value}" for name, value in BRIEF[method].items())]
    assert run("fit", tmp_path / "raw", "-o", tmp_path / "model", *settings).exit_code == 0
    assert json.loads(run("inspect", tmp_path / "model", "--json").stdout)["method"] == type(new_model(method)).__name__
    assert run("clean", tmp_path / "raw", "-o", tmp_path / "a", "--model", tmp_path / "model").exit_code == 0
    direct = run("clean", tmp_path / "raw", "-o", tmp_path / "b", "--report", tmp_path / "report.html", *settings)
    assert "bright spots" in direct.stdout
    assert "bright spots" in (tmp_path / "report.html").read_text()
    expected = clean_images(frames, model=brief(method)).data
    for folder in "ab":
        np.testing.assert_array_equal([Image.open(path) for path in sorted((tmp_path / folder).iterdir())], expected)


@methods
def test_defaults_remove_hot_pixels_and_nothing_else(method, frames):
    result = clean_images(frames, model=new_model(method).set_params(**{"max_iter": 200} if method == "rae" else {}))
    assert result.mask[frames > 10_000].mean() > 0.95
    # NRPCA's S also takes some dense noise, whose deviation is 5.
    changed = np.abs(result.data - frames.astype(int)) > (40 if method == "nrpca" else 0)
    assert changed[frames < 10_000].mean() < 0.005
    np.testing.assert_array_equal(result.data[~result.mask], frames[~result.mask])


@methods
def test_missing_values_are_kept_or_filled_and_never_spread(method, frames):
    given = frames.astype(np.float32)
    given[0], given[:, 3, 4], given[5, 5, 5], given[6, 6, 6] = np.nan, np.nan, np.inf, 3e38
    given.flags.writeable = False
    kept = clean_images(given, model=brief(method))
    np.testing.assert_array_equal(kept.data[~np.isfinite(given)], given[~np.isfinite(given)])
    np.testing.assert_array_equal(np.isfinite(kept.data), np.isfinite(given))
    assert kept.data[6, 6, 6] < 50_000
    assert np.isfinite(clean_images(given, model=kept.model, fill_missing=True).data).all()


@methods
@pytest.mark.parametrize("level", [0, 7])
def test_constant_data_is_left_alone(method, level, tmp_path):
    given = np.full((6, 9, 9, 4), level, np.uint8)
    unspeck.save(clean_images(given, model=brief(method)).model, tmp_path / "model")
    assert not clean_images(given, model=unspeck.load(tmp_path / "model")).mask.any()


@methods
def test_a_seed_repeats_and_global_state_is_left_alone(method, frames):
    state, other = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (clean_images(frames, model=brief(method)).score for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(other, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize("method", ["rpca", "nrpca"])
def test_matrix_methods_explain_what_they_need(method, frames):
    with pytest.raises(InputError, match="frames of one size"):
        brief(method).fit([frames[0], frames[1, :5]])
    with pytest.raises(InputError, match="1 sample"):
        brief(method).fit(frames[:1])
    with pytest.raises(InputError, match="serves only 12 x 10"):
        clean_images(frames.reshape(40, 10, 12), model=brief(method).fit(frames))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "rae", "--set", "loss=l3"], "Give one of: 'l1/l2', 'l1', 'l2'"),
        (["--method", "rpca", "--set", "depth=2"], "RobustPCA has no option 'depth'"),
        (["--method", "rpca", "--model", "some.safetensors"], "--model or --method"),
    ],
)
def test_wrong_method_options_are_usage_errors(folder, tmp_path, arguments, message):
    result = run("clean", folder, "-o", tmp_path / "out", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
