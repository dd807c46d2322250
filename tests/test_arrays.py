"""What `clean_images` and the estimator promise about arrays."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr
from sklearn.utils.estimator_checks import parametrize_with_checks

import unspeck
from unspeck import InputError, MixtureAutoencoder, clean_images
from unspeck.data import packing
from unspeck.metrics import rmse

BRIEF = {"max_iter": 5, "width": 8, "depth": 1}


def test_the_public_names():
    assert set(unspeck.__all__) == {
        *("clean_images", "clean_files", "find_defects", "MixtureAutoencoder", "Result", "Summary", "save", "load"),
        *("UnspeckError", "InputError", "OutputError", "corruption", "io", "metrics", "checkpoint"),
        *("RobustAutoencoder", "RobustPCA", "DeepRobustEncoder", "ContrastiveEncoder", "baselines"),
        *("clean_table", "clean_table_file", "TableMixture", "TableResult"),
        "export_onnx",
    }
    assert set(unspeck.baselines.__all__) == {"RDA", "RAECHA", "NRPCA", "LRR", "LatLRR", "DAE", "DLRD", "LRCS", "SRRS"}
    assert all(getattr(unspeck, name) for name in unspeck.__all__)


def test_importing_and_help_load_no_heavy_library():
    code = "import sys, unspeck.cli.main; sys.exit(bool({'torch', 'sklearn', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@parametrize_with_checks([MixtureAutoencoder(**BRIEF)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i4", "u8", "i8", "f2", "f4", ">f4", "f8"])
def test_unflagged_values_come_back_bit_for_bit(grey, dtype):
    given = (grey[1] // 2).astype(dtype)
    if given.dtype.itemsize == 8 and given.dtype.kind != "f":
        given[0, 0, 0] = 2**62 + 1
    if given.dtype.kind == "f":
        given[0, 0, :4] = -0.0, np.inf, -np.inf, np.nan
    given.flags.writeable = False
    result = clean_images(given, **BRIEF)
    assert result.data.dtype == given.dtype
    assert result.data[~result.mask].tobytes() == given[~result.mask].tobytes()
    assert result.mask.mean() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_array_equal(result.mask, result.score > 0.5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (3, 3), (2, 5, 7), (9, 8, 2), (2, 6, 6, 5), (2, 3, 9, 8)])
@pytest.mark.parametrize("fill", [np.ones, np.random.default_rng(0).random])
def test_odd_shapes_and_flat_data(shape, fill):
    given = fill(shape)
    result = clean_images(given, **BRIEF)
    assert result.data.shape == result.mask.shape == result.score.shape == shape
    assert np.isfinite(result.data).all()
    if fill is np.ones:
        assert not result.mask.any()


def test_layouts_agree(colour, colour_model):
    picture = colour[1][0]
    expected = colour_model.transform(picture[None])[0]
    assert rmse(expected, colour[0][0]) < 3
    np.testing.assert_array_equal(clean_images(picture, model=colour_model).data, expected)
    np.testing.assert_array_equal(clean_images(np.asfortranarray(picture), model=colour_model).data, expected)
    first = clean_images(np.moveaxis(picture, -1, 0), model=colour_model, channel_axis=0).data
    np.testing.assert_array_equal(np.moveaxis(first, 0, -1), expected)
    deep = clean_images(np.broadcast_to(picture, (2, 1, *picture.shape)), model=colour_model).data
    np.testing.assert_array_equal(deep[1, 0], expected)


@pytest.mark.parametrize("axes", ["TCYX", "YXCT", "cytx"])
def test_axes_name_any_layout(colour, colour_model, axes):
    order = ["TYXC".index(letter) for letter in axes.upper()]
    result = clean_images(colour[1].transpose(order), model=colour_model, axes=axes)
    np.testing.assert_array_equal(result.data, colour_model.transform(colour[1]).transpose(order))


def test_a_masked_array_keeps_its_mask_and_what_lies_under_it(grey, grey_model):
    hidden = np.zeros(grey[1].shape, bool)
    hidden[:, 30:33, 40:60] = True
    given, other = (
        np.ma.array(np.where(hidden, np.uint8(junk), grey[1]), mask=hidden, fill_value=7) for junk in (0, 200)
    )
    result = clean_images(given, model=grey_model)
    assert (result.data.dtype, result.data.fill_value) == (np.uint8, 7)
    np.testing.assert_array_equal(result.data.mask, hidden)
    np.testing.assert_array_equal(result.data.data[~result.mask], given.data[~result.mask])
    assert not result.mask[hidden].any()
    np.testing.assert_array_equal(result.data.compressed(), clean_images(other, model=grey_model).data.compressed())
    np.testing.assert_array_equal(result.data[:, 60:], grey_model.transform(grey[1])[:, 60:])
    filled = clean_images(given, model=grey_model, fill_missing=True).data
    assert not filled.mask.any()
    assert rmse(filled.data, grey[0]) < 10
    np.testing.assert_array_equal(given.mask, hidden)


def test_a_mapped_array_is_read_and_never_written(grey, grey_model, tmp_path):
    np.save(path := tmp_path / "a.npy", grey[1])
    result = clean_images(np.load(path, mmap_mode="r+"), model=grey_model)
    np.testing.assert_array_equal(result.data, grey_model.transform(grey[1]), strict=True)
    np.testing.assert_array_equal(np.load(path), grey[1])


@pytest.mark.parametrize("dtype", [torch.uint16, torch.bfloat16, torch.float32])
def test_a_tensor_comes_back_as_one(grey, dtype):
    given = torch.from_numpy(grey[1][0]).to(dtype).requires_grad_(dtype.is_floating_point)
    result = clean_images(given, **BRIEF)
    assert (result.data.dtype, result.mask.dtype, result.score.shape) == (dtype, torch.bool, given.shape)
    assert torch.equal(result.data.float()[~result.mask], given.float()[~result.mask])
    assert result.mask.float().mean() == pytest.approx(0.1, abs=0.02)


def test_tensors_have_their_channels_first(colour, colour_model):
    expected = torch.from_numpy(colour_model.transform(colour[1]))
    for order in ((0, 3, 1, 2), (0, 1, 2, 3)):
        given = torch.from_numpy(colour[1]).permute(order)
        assert torch.equal(clean_images(given, model=colour_model).data, expected.permute(order))
        assert torch.equal(clean_images([given[0]], model=colour_model).data[0], expected.permute(order)[0])


def test_xarray_objects_keep_their_labels_which_give_the_axes(grey, grey_model):
    given = xr.DataArray(grey[1], {"time": [4, 5, 6]}, ("time", "y", "x"), "counts", {"units": "ADU"})
    expected = given.copy(data=grey_model.transform(grey[1])).transpose("y", "x", "time")
    given = given.transpose("y", "x", "time")
    result = clean_images(given, model=grey_model)
    xr.testing.assert_identical(result.data, expected)
    xr.testing.assert_equal(result.mask, result.score > 0.5)
    dataset = xr.Dataset({"variance": given, "counts": given, "angle": ("time", [0, 1, 2])}, attrs={"by": "Zoë"})
    result = clean_images(dataset, model=grey_model)
    xr.testing.assert_identical(result.data, dataset.assign(counts=expected))
    assert list(result.mask) == ["counts"]


def test_a_picture_is_cleaned_alike_in_any_company(grey, grey_model):
    pictures = [grey[1][0], grey[1][1, :33, :51], grey[1][2, :40, :37], grey[1][2, :1, :5]]
    together = clean_images(pictures, model=grey_model)
    for picture, score in zip(pictures, together.score, strict=True):
        np.testing.assert_allclose(score, clean_images(picture, model=grey_model).score, atol=1e-3)


def test_tiles_leave_no_seams(grey, grey_model, monkeypatch):
    whole = clean_images(grey[1], model=grey_model)
    monkeypatch.setattr(packing, "TILE", 30)
    tiled = clean_images(grey[1], model=grey_model)
    np.testing.assert_array_equal(tiled.mask, whole.mask)
    assert np.abs(tiled.data.astype(int) - whole.data).max() <= 1


def test_alpha_is_left_alone_unless_it_is_called_a_channel(colour, colour_model):
    rgba = np.dstack([colour[1][0], colour[1][0, ..., 0]])
    result = clean_images(rgba, model=colour_model)
    np.testing.assert_array_equal(result.data, np.dstack([colour_model.transform(colour[1])[0], rgba[..., 3]]))
    assert not result.mask[..., 3].any()
    assert clean_images(rgba, channel_axis=-1, **BRIEF).mask[..., 3].mean() > 0.05


def test_missing_values_are_kept_or_filled_and_never_spread(grey, quick):
    truth, given = grey[0], grey[1].astype(np.float32)
    missing = np.random.default_rng(0).random(given.shape) < 0.05
    missing[0, :20, -15:] = True
    given[missing] = np.nan
    given[1, 50, 50], missing[1, 50, 50] = np.inf, True
    kept = clean_images(given, **quick)
    np.testing.assert_array_equal(~np.isfinite(kept.data), missing)
    assert not kept.mask[missing].any()
    filled = clean_images(given, model=kept.model, fill_missing=True)
    assert filled.mask[missing].all()
    np.testing.assert_array_equal(filled.data[~missing], kept.data[~missing])
    assert rmse(filled.data[missing], truth[missing]) < 15
    assert np.isfinite(clean_images(given * np.nan, model=filled.model).data).all()


def test_a_new_threshold_needs_no_new_fit(grey, grey_model):
    usual = clean_images(grey[1], model=grey_model)
    keen = clean_images(grey[1], model=usual.model, threshold=0.02)
    np.testing.assert_array_equal(keen.mask, usual.score > 0.02)
    assert keen.mask.sum() > usual.mask.sum()
    assert keen.model.mixture_ is grey_model.mixture_
    assert usual.model.threshold == 0.5


def test_estimator_methods_agree(grey, grey_model):
    mask, mean = grey_model.detect(grey[1]), grey_model.reconstruct(grey[1])
    np.testing.assert_array_equal(grey_model.transform(grey[1]), np.where(mask, mean.round(), grey[1]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(grey_model)).detect(list(grey[1])), mask)


def test_a_seed_repeats_and_leaves_global_state_alone(grey):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    with torch.inference_mode():
        first = clean_images(grey[1], **BRIEF).score
    np.testing.assert_array_equal(first, clean_images(grey[1], **BRIEF).score)
    assert not np.array_equal(first, clean_images(grey[1], random_state=1, **BRIEF).score)
    assert torch.equal(torch_state, torch.get_rng_state())
    np.testing.assert_array_equal(numpy_state, np.random.get_state()[1])  # noqa: NPY002


def test_bfloat16_training_is_as_good(grey, grey_model, quick, monkeypatch):
    monkeypatch.setattr("unspeck.learning.fitting.has_bfloat16", lambda device: True)
    assert rmse(clean_images(grey[1], **quick).data, grey[0]) < 1.1 * rmse(grey_model.transform(grey[1]), grey[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu(colour, quick):
    result = clean_images(colour[1], device="cuda", **quick)
    assert rmse(result.data, colour[0]) < 3
    assert np.mean(clean_images(colour[1], model=result.model, device="cpu").mask != result.mask) < 1e-3


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros(9), {}, "a height and a width"),
        (np.zeros((0, 9, 9)), {}, "is empty"),
        ([], {}, "no pictures"),
        ("raw/", {}, "clean_files"),
        ([[1, 2], [3]], {}, "not an array"),
        (np.zeros((9, 9), bool), {}, "integers or floats"),
        (np.zeros((9, 9), complex), {}, "integers or floats"),
        (np.full((9, 9), np.nan), {}, "no finite"),
        (np.ma.masked_all((9, 9)), {}, "no finite"),
        (np.zeros((9, 9)), {"axes": "ZYX"}, "Give 2 letters"),
        (np.zeros((9, 9, 3)), {"axes": "YXC", "channel_axis": 2}, "only one"),
        (np.zeros((2, 9, 9, 3)), {"axes": "CYXS"}, "several are channels"),
        (torch.zeros(9, 9).to_sparse(), {}, "not an array"),
        ([np.zeros((9, 9)), np.zeros((9, 9, 3))], {}, "Picture 1 is 3-channel"),
        (np.broadcast_to(0, (10**5, 10**5)), {}, "over the limit"),
        (np.zeros((9, 9, 9)), {"channel_axis": 3}, "names none"),
        (np.zeros((9, 9)), {"threshold": 1}, "from 0.01 to 0.99"),
        (np.zeros((9, 9)), {"max_iter": "lots"}, "whole number"),
        (np.zeros((9, 9)), {"treshold": 0.2}, "no option 'treshold'"),
        (np.zeros((9, 9)), {"device": "abacus"}, "no device"),
        (np.zeros((9, 9)), {"model": "m.safetensors"}, "unspeck.load"),
    ],
)
def test_bad_input_is_explained(images, options, message):
    with pytest.raises(InputError, match=message):
        clean_images(images, **options)


@pytest.mark.parametrize("images", [np.zeros((9, 9, 3), np.uint8), np.zeros((9, 9), np.uint16)])
def test_a_model_refuses_another_kind_of_picture(grey_model, images):
    with pytest.raises(InputError, match="fitted on 1-channel uint8"):
        clean_images(images, model=grey_model)
