"""Real detectors' corruption, and real small things, through the default cleaner with a short fit."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import xarray
from click.testing import CliRunner
from PIL import Image
from scipy import ndimage
from skimage import data, draw
from skimage.restoration import inpaint_biharmonic
from test_defects import CAMERA, drifting

import unspeck
from unspeck.cli.main import unspeck as command
from unspeck.corruption import salt_and_pepper, spots
from unspeck.data import repair, source
from unspeck.metrics import damage, rmse

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not beside the repository")
SHORT = {"max_iter": 400, "batch_size": 512}


def run(*arguments):
    return CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def run_of_frames():
    """The truth, the same with fixed, intermittent and passing defects, and the cleaning of that."""
    truth, rng = drifting(), np.random.default_rng(1)
    dirty, fixed = spots(truth, 0.003, heights=(600, 9000), random_state=0), rng.random((96, 96)) < 0.004
    dirty[:, fixed] += rng.integers(400, 3000, fixed.sum(), np.uint16)
    dirty[10:, 30, 60] += 700
    return truth, dirty, unspeck.clean_images(dirty, **SHORT)


def test_fixed_and_passing_defects_go(run_of_frames):
    truth, dirty, result = run_of_frames
    assert result.mask[dirty != truth].mean() > 0.97
    assert result.mask[10:, 30, 60].all()
    assert damage(result.data, dirty, truth) < 1e-3


def test_a_learnt_map_is_not_forced_on_another_detector(run_of_frames):
    truth, _, result = run_of_frames
    certain = result.model.defects_[..., 0] == 255
    assert unspeck.clean_images(truth, model=result.model).mask[:, certain].mean() < 0.05
    assert unspeck.clean_images(truth, model=result.model, defects=certain).mask[:, certain].all()


def test_a_saved_model_keeps_its_maps(run_of_frames, tmp_path):
    _, dirty, result = run_of_frames
    for options in ({}, {"defects": np.eye(96, dtype=bool)}):
        before = unspeck.clean_images(dirty, model=result.model, **options)
        unspeck.save(before.model, tmp_path / "m", overwrite=True)
        np.testing.assert_array_equal(unspeck.load(tmp_path / "m").transform(dirty), before.data)


def test_the_map_goes_to_a_file_and_back_and_the_report_tells_fixed_from_passing(run_of_frames, tmp_path):
    _, dirty, result = run_of_frames
    raw, model, defects = tmp_path / "raw.npy", tmp_path / "m", tmp_path / "map.png"
    np.save(raw, dirty)
    unspeck.save(result.model, model)
    counts = json.loads(run("defects", raw, "-o", defects, "--json").stdout)
    written = np.array(Image.open(defects))
    np.testing.assert_array_equal(written, result.model.defects_[..., 0])
    assert counts["always"] == np.sum(written == 255)

    options = "--model", model, "--defects", defects, "--report", tmp_path / "r.html", "--json"
    file = json.loads(run("clean", raw, "-o", tmp_path / "out.npy", *options).stdout)["files"][0]
    assert (file["fixed"], file["replaced"]) == (result.mask[:, written > 0].sum(), result.mask.sum())
    assert (
        f"<td>{file['fixed']:,}</td><td>{file['replaced'] - file['fixed']:,}</td>" in (tmp_path / "r.html").read_text()
    )
    assert "never changed" in run("clean", raw, "-o", tmp_path / "o", *options[:4], "--report", defects).output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defects": np.eye(9)}, "defect map is 9 x 9"),
        ({"defects": 1 - np.eye(96)}, "invert it"),
        ({"defects": "map.png"}, "not a picture"),
        ({"protect": np.eye(9)}, "protect has shape"),
        ({"polarity": "up"}, "Give one of"),
        ({"bayer": True}, "Fit a new one"),
        ({"occlusions": True}, "Fit a new one"),
    ],
)
def test_unusable_options_are_refused(run_of_frames, options, message):
    with pytest.raises(unspeck.InputError, match=message):
        unspeck.clean_images(run_of_frames[1], model=run_of_frames[2].model, **options)


@pytest.mark.parametrize("shape", [(96, 120), (3, 96, 120)])
def test_protected_values_are_untouched_and_the_rest_are_cleaned_as_ever(grey, grey_model, folder, shape):
    dirty, protect = grey[1], np.random.default_rng(0).random(shape) < 0.5
    expected = np.where(protect, dirty, grey_model.transform(dirty))
    result = unspeck.clean_images(dirty, model=grey_model, protect=protect)
    np.testing.assert_array_equal(result.data, expected)
    assert not (result.score * protect).any()

    for name, array in {"stack": dirty, "mask": np.uint8(protect)}.items():
        tifffile.imwrite(folder.parent / f"{name}.tif", array, photometric="minisblack")
    unspeck.clean_files(
        *(folder.parent / n for n in ("stack.tif", "o.tif")), grey_model, protect=folder.parent / "mask.tif"
    )
    np.testing.assert_array_equal(tifffile.imread(folder.parent / "o.tif"), expected)


@pytest.mark.parametrize(("polarity", "level"), [("bright", 255), ("dark", 0)])
def test_polarity_repairs_one_side(grey, grey_model, polarity, level):
    dirty, both = grey[1], grey_model.transform(grey[1])
    result = unspeck.clean_images(dirty, model=grey_model, polarity=polarity)
    np.testing.assert_array_equal(result.data, np.minimum(both, dirty) if level else np.maximum(both, dirty))
    np.testing.assert_array_equal(result.mask, result.score > 0.5)


def test_dead_lines_are_filled_about_as_well_as_by_inpainting_that_is_told_where():
    lines = np.zeros(CAMERA.shape, bool)
    lines[[20, 70, 71, 130]] = lines[:, [33, 150]] = True
    result = unspeck.clean_images(np.where(lines, np.uint8(0), CAMERA), **SHORT)
    assert result.mask[lines].all()
    assert result.mask[~lines].mean() < 1e-3
    assert rmse(result.data, CAMERA) < 1.25 * rmse(255 * inpaint_biharmonic(CAMERA / 255, lines), CAMERA)


@pytest.mark.parametrize("clustered", [False, True])
def test_hits_go_whole_while_narrow_stars_lines_and_saturation_stay(clustered):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:128, :128]
    light, hits = np.full((4, 128, 128), 200.0), np.zeros((4, 128, 128))
    for frame, layer in zip(light, hits, strict=True):
        for y, x in rng.uniform(0, 128, (20, 2)):  # 1.8 pixels wide, and each in one frame only
            frame += 10 ** rng.uniform(2.5, 4) * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * 0.765**2))
        layer[*rng.integers(0, 128, (2, 40))] = rng.uniform(600, 9000, 40)
        for y, x in [(0, 0), (126, 126), (0, 60), *rng.integers(0, 120, (6, 2))] * clustered:
            layer[y : y + 2, x : x + 2] = rng.uniform(2000, 6000, (2, 2))
            track = draw.line(y, x, *np.clip(rng.integers(-9, 10, 2) + np.array([y, x]), 0, 127))
            layer[track] = rng.uniform(2000, 6000, len(track[0]))
    light[0][draw.disk((64, 64), 9)] = 30_000
    light[1] += 4000 * np.exp(-((rows - 0.3 * columns - 40) ** 2) / 1.5)
    truth = rng.poisson(light).clip(0, 20_000).astype(np.uint16)
    dirty = (truth + hits).clip(0, 20_000).astype(np.uint16)
    result, real = unspeck.clean_images(dirty, **SHORT), (light > 250) & (hits == 0)
    assert result.mask[(hits > 0) & (light < 250)].mean() > 0.97
    assert np.abs(result.data - truth.astype(float))[real].sum() < 0.01 * (truth - 200.0)[real].sum()


@pytest.mark.parametrize("blur", [0, 0.45])
def test_blobs_and_curved_tracks_go_with_their_halos_and_lines_one_pixel_wide_stay(blur):
    rng, light = np.random.default_rng(0), np.full((3, 128, 128), 900.0)
    light[0][draw.line(10, 10, 110, 50)] = light[1, 60, 20:110] = light[2][draw.circle_perimeter(64, 64, 40)] = 1700
    truth, hits = rng.poisson(light).astype(np.uint16), np.zeros(light.shape)
    for layer in hits:
        layer[*rng.integers(0, 128, (2, 50))] = rng.uniform(500, 8000, 50)
        for size, (y, x) in zip((2, 4, 5, 7), rng.integers(0, 120, (4, 2)), strict=True):
            layer[y : y + size, x : x + size] = rng.uniform(3000, 5000, (size, size))
        for y, x in rng.integers(0, 110, (3, 2)):
            track = draw.bezier_curve(y, x, y + 14, x, y + 12, x + 12, 1)
            layer[track] = rng.uniform(1500, 5000, len(track[0]))
    hits = ndimage.gaussian_filter(hits, (0, blur, blur))
    dirty = (truth + hits).astype(np.uint16)
    result = unspeck.clean_images(dirty, **SHORT)
    assert result.mask[hits > 200].mean() > 0.9
    assert result.mask[(light > 900) & (hits < 1)].mean() < 0.2
    assert rmse(result.data, truth) < 0.25 * rmse(dirty, truth)


def test_a_mosaic_is_cleaned_plane_by_plane():
    colours = data.astronaut()[60:221, 150:311].astype(np.uint16) * np.uint16([8, 16, 4])
    truth = colours[..., 1].copy()
    truth[::2, ::2], truth[1::2, 1::2] = colours[::2, ::2, 0], colours[1::2, 1::2, 2]
    dirty = spots(truth, 0.02, heights=(1000, 4000), random_state=0)
    result, naive = unspeck.clean_images(dirty, bayer=True, **SHORT), dirty.copy()
    for row, column in np.ndindex(2, 2):
        naive[row::2, column::2] = ndimage.median_filter(dirty[row::2, column::2], 3)
    assert rmse(result.data, truth) < rmse(np.where(dirty > naive + 700, naive, dirty), truth)
    assert damage(result.data, dirty, truth) < 3e-3


@pytest.fixture(scope="module")
def film():
    """Fine texture that stands still, and a bright square that moves."""
    truth = np.repeat(data.gravel()[None, ::3, ::3][:, :80, :80], 7, axis=0)
    for step, frame in enumerate(truth):
        frame[30:42, 3 + 10 * step :][:, :12] = 230
    dirty = salt_and_pepper(truth, 0.05, random_state=0)
    return truth, dirty, unspeck.clean_images(dirty, **SHORT)


def test_neighbouring_frames_help_and_what_moves_is_not_smeared(film):
    truth, dirty, result = film
    alone = unspeck.clean_images(dirty, temporal=False, **SHORT).data
    assert result.model.temporal_
    assert rmse(result.data, truth) < 0.6 * rmse(alone, truth)
    moving = (truth != np.roll(truth, 1, 0)) | (truth != np.roll(truth, -1, 0))
    assert rmse(result.data[moving], truth[moving]) < 1.15 * rmse(alone[moving], truth[moving])
    assert rmse(result.model.transform(dirty[:1]), truth[:1]) < 1.3 * rmse(alone[:1], truth[:1])


def test_a_fitted_model_can_be_told_to_take_each_frame_alone(film):
    _, dirty, result = film
    together, alone = (unspeck.clean_images(x, model=result.model, temporal=False).data for x in (dirty, dirty[3]))
    np.testing.assert_allclose(together[3], alone, atol=1)


def test_unrelated_pictures_are_no_series(grey_model):
    assert not grey_model.temporal_


def test_a_series_gives_one_result_as_a_stack_or_as_files(film, tmp_path, monkeypatch):
    _, dirty, result = film
    for number, frame in enumerate(dirty):
        (tmp_path / "raw").mkdir(exist_ok=True)
        Image.fromarray(frame).save(tmp_path / "raw" / f"{number}.png")
    for module in (source, repair):
        monkeypatch.setattr(module, "BLOCK_VALUES", 4 * dirty[0].size)
    unspeck.clean_files(tmp_path / "raw", tmp_path / "out", result.model)
    written = np.stack([Image.open(path) for path in sorted((tmp_path / "out").iterdir())])
    np.testing.assert_allclose(written, result.data, atol=1)


@pytest.mark.parametrize("count", [12, 200])
def test_occlusions_go_from_like_pictures(count, quick, tmp_path):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:40, :40] / 40
    lights = [1 + rng.uniform(-0.3, 0.3) * rows + rng.uniform(-0.3, 0.3) * columns for _ in range(count)]
    truth = (np.array(lights) * (40 + CAMERA[::4, ::5] / 2) + rng.normal(0, 1, (count, 40, 40))).astype(np.uint8)
    dirty = truth.copy()
    for picture, (y, x) in zip(dirty, rng.integers(0, 30, (count, 2)), strict=True):
        picture[y : y + 10, x : x + 10] = rng.integers(0, 255)
    result = unspeck.clean_images(dirty, occlusions=True, **quick)
    assert rmse(result.data, truth) < 0.3 * rmse(dirty, truth)
    assert damage(result.data, dirty, truth) < 0.02
    unspeck.save(result.model, tmp_path / "m")
    np.testing.assert_array_equal(unspeck.load(tmp_path / "m").transform(dirty), result.data)
    with pytest.raises(unspeck.InputError, match="at least 8"):
        unspeck.clean_images(dirty[:3], occlusions=True)


@pytest.mark.parametrize(
    ("alter", "words"),
    [
        (lambda x: x[:, ::-1], None),
        (lambda x: x + np.uint16(20_000), "values lie near"),
        (lambda x: x // 16 + np.uint16(800), "neighbours differ"),
        (lambda x: salt_and_pepper(x, 0.05, levels=(0, 0), random_state=0), "dark specks"),
    ],
)
def test_a_saved_model_says_when_data_is_unlike_its_own(run_of_frames, alter, words, caplog, tmp_path):
    unspeck.save(run_of_frames[2].model, tmp_path / "m")
    unspeck.clean_images(alter(run_of_frames[1][:2]), model=unspeck.load(tmp_path / "m"))
    assert words in caplog.text if words else not caplog.text


def test_check_plants_what_was_found_and_scores_it_beside_a_median(folder, model_file):
    trial = json.loads(run("check", folder, "--model", model_file, "--json").stdout)["trials"]["1-channel uint8"]
    ours, median, untouched = (
        trial["outcomes"][name] for name in ("unspeck", "Best switching median", "Left as it is")
    )
    assert trial["planted"] / trial["values"] == pytest.approx(0.1, abs=0.03)
    assert "stuck values at 0 and 255" in trial["kind"]
    assert (untouched["recall"], untouched["damage"]) == (0, 0)
    assert ours["recall"] > 0.95
    assert ours["error"] < median["error"] < untouched["error"]
    assert "recall" in run("check", folder, "--model", model_file).stdout


@needs_shared
def test_both_real_tracks_go_from_a_spectrum_and_its_lines_stay():
    frame = pytest.importorskip("astropy.io.fits").getdata(SHARED / "gmos.fits", "SCI")
    result, near = unspeck.clean_images(frame, **SHORT), np.zeros(frame.shape, bool)
    near[38:75, 139:164] = near[114:, 32:46] = True
    assert result.data[near].max() < 1.2 * frame[~near].max()
    assert result.mask[~near].sum() <= 3


@needs_shared
def test_a_road_splits_into_background_and_cars():
    with np.load(SHARED / "highway.npz") as clip:
        frames, marks = clip["x"], clip["gt"]
    found = unspeck.RobustPCA().fit(frames).detect(frames)[marks != 170]
    cars = marks[marks != 170] == 255
    assert 2 * np.sum(found & cars) / (found.sum() + cars.sum()) > 0.8


def test_masks_may_be_tensors_or_have_named_axes(grey, grey_model):
    dirty, mask = grey[1][..., :96], np.tri(96, k=-20, dtype=bool)
    expected = np.where(mask, dirty, grey_model.transform(dirty))
    named = xarray.DataArray(dirty, dims=("t", "y", "x"))
    for protect in (xarray.DataArray(mask.T, dims=("x", "y")), torch.tensor(1.0 * mask, requires_grad=True)):
        np.testing.assert_array_equal(unspeck.clean_images(named, model=grey_model, protect=protect).data, expected)
    defects = torch.eye(96, requires_grad=True)
    assert unspeck.clean_images(dirty, model=grey_model, defects=defects).mask[:, np.eye(96, dtype=bool)].all()


def test_no_mark_in_a_mask_file_is_lost_with_its_alpha(grey, grey_model, folder, tmp_path):
    marks, source = np.tri(96, 120, dtype=np.uint8) * 255, folder / "a.png"
    Image.fromarray(np.dstack([0 * marks] * 3 + [marks])).save(tmp_path / "black.png")
    with pytest.raises(unspeck.InputError, match="white marks on black"):
        unspeck.clean_files(source, tmp_path / "o.png", grey_model, protect=tmp_path / "black.png")
    Image.fromarray(np.dstack([marks] * 4)).save(tmp_path / "white.png")
    np.save(tmp_path / "second.npy", np.dstack([0 * marks, marks]))
    for name in ("white.png", "second.npy"):
        unspeck.clean_files(source, tmp_path / "o.png", grey_model, protect=tmp_path / name, overwrite=True)
        expected = np.where(marks, grey[1][0], grey_model.transform(grey[1][:1])[0])
        np.testing.assert_array_equal(Image.open(tmp_path / "o.png"), expected)


def test_check_takes_no_map_or_bilevel_picture_for_data_and_says_what_it_cannot_try(grey, folder, model_file):
    Image.fromarray(np.eye(96, 120, dtype=np.uint8)).save(folder / "b-map.png")
    Image.fromarray(np.eye(96, 120, dtype=bool)).save(folder / "b-bits.png")
    found = json.loads(run("check", folder, "--model", model_file, "--defects", folder / "b-map.png", "--json").stdout)
    assert found["trials"]["1-channel uint8"]["values"] == grey[1].size
    assert "one bit a value" in run("check", folder / "b-bits.png").output
    assert "cannot clean new data" in run("check", folder, "--method", "nrpca").output


def test_check_gives_a_mosaic_a_median_of_each_colour(tmp_path):
    colours = np.tile([[200, 900], [900, 3000]], (24, 24))
    np.save(tmp_path / "raw.npy", np.random.default_rng(0).normal(colours, 3, (3, 48, 48)).astype(np.uint16))
    found = json.loads(run("check", tmp_path / "raw.npy", "--bayer", "--set", "max_iter=5", "--json").stdout)
    assert found["trials"]["1-channel uint16"]["outcomes"]["3 x 3 median"]["error"] < 100  # across colours, 1,000


def test_occlusions_in_pictures_of_two_sizes_are_refused_with_advice_that_helps(grey):
    with pytest.raises(unspeck.InputError, match=r"Occlusions.*one size"):
        unspeck.clean_images([*grey[1], grey[1][0, :50]], occlusions=True)
