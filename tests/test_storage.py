"""Model files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from unspeck import InputError, MixtureAutoencoder, OutputError, clean_images, clean_table, load, save
from unspeck.estimators.encoder import Learner
from unspeck.models.methods import METHODS

STORED = Path(__file__).parent / "stored"


def test_a_loaded_model_gives_identical_results(colour, colour_model, tmp_path):
    before = clean_images(colour[1], model=colour_model, threshold=np.float32(0.25), width=7)
    save(before.model, tmp_path / "m.safetensors")
    after = clean_images(colour[1], model=load(tmp_path / "m.safetensors"))
    np.testing.assert_array_equal(after.data, before.data)
    np.testing.assert_array_equal(after.score, before.score)
    assert after.model.get_params() == before.model.get_params()
    assert str(after.model.corruption_) == str(before.model.corruption_)


def test_saving_refuses_an_existing_file_and_an_unfitted_model(grey_model, model_file, tmp_path):
    with pytest.raises(OutputError, match="already exists"):
        save(grey_model, model_file)
    with pytest.raises(ValueError, match="not fitted"):
        save(MixtureAutoencoder(), tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda header, arrays: header.update(format_version=2), "Upgrade unspeck"),
        (lambda header, arrays: header.update(method="os.system"), "Upgrade unspeck"),
        (lambda header, arrays: header["fitted"].update(width=10**9), "damaged"),
        (lambda header, arrays: header["fitted"].update(width=33), "damaged"),
        (lambda header, arrays: header["fitted"].update(channels=10**9), "damaged"),
        (lambda header, arrays: header.pop("fitted"), "damaged"),
        (lambda header, arrays: arrays.pop("law.rates"), "damaged"),
        (lambda header, arrays: arrays["law.rates"].fill(np.nan), "damaged"),
    ],
)
def test_an_altered_file_is_refused(model_file, tmp_path, alter, message):
    with safetensors.safe_open(model_file, "numpy") as file:
        header = json.loads(file.metadata()["unspeck"])
    arrays = safetensors.numpy.load_file(model_file)
    assert header["format_version"] == 1
    alter(header, arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "m", {"unspeck": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        load(tmp_path / "m")


def test_other_files_are_refused(model_file, grey_model, tmp_path):
    foreign = safetensors.numpy.save({"weight": np.zeros(3)})
    for content in (b"", model_file.read_bytes()[:-9], pickle.dumps(grey_model), foreign):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(InputError, match=str(tmp_path / "m")):
            load(tmp_path / "m")


def test_a_format_1_file_with_a_detector_s_state_still_gives_the_same_output():
    """It has a mosaic, a learnt defect map, guides and occlusions. Never make it again."""
    model, stored = load(STORED / "format-1-detector.safetensors"), np.load(STORED / "format-1-detector.npz")
    assert (model.temporal_, model.bayer_, model.defects_[9, 12, 0]) == (True, True, 255)
    np.testing.assert_allclose(model.transform(stored["given"]), stored["data"], atol=1)


def test_a_format_1_file_still_gives_the_same_output():
    """Users keep their models. Never make these two files again: a change that breaks them needs a migration."""
    with np.load(STORED / "format-1.npz") as stored:
        result = clean_images(stored["given"], model=load(STORED / "format-1.safetensors"))
        np.testing.assert_array_equal(result.mask, stored["mask"])
        np.testing.assert_allclose(result.data, stored["data"], atol=1)


@pytest.mark.parametrize("name", [*(name for name in METHODS if name not in ("mixture", "table")), "rae-16"])
def test_format_1_files_of_the_other_methods_still_give_the_same_output(name):
    model, stored = load(STORED / f"format-1-{name}.safetensors"), np.load(STORED / "format-1-methods.npz")
    X = stored["given"]
    found = model.features(X[..., None]) if isinstance(model, Learner) else clean_images(X, model=model).score
    np.testing.assert_allclose(found, stored[name], atol=2e-3)


def test_a_format_1_table_model_still_gives_the_same_output():
    stored = np.load(STORED / "format-1-table.npz")
    result = clean_table(stored["given"], model=load(STORED / "format-1-table.safetensors"))
    assert result.mask.any()
    for name in ("data", "score", "row_score"):
        np.testing.assert_allclose(getattr(result, name), stored[name], atol=1e-4)
