"""What is found with no network: dead lines, tracks, focused spots and fixed defects."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data, draw

import unspeck
from unspeck.corruption import salt_and_pepper
from unspeck.data.mosaic import to_mosaic, to_planes
from unspeck.learning.canvas import Canvas
from unspeck.learning.flats import flat_specks, has_flat_specks
from unspeck.learning.shapes import focused
from unspeck.maths.lines import dead_lines
from unspeck.maths.tracks import find_tracks, islands

CAMERA = data.camera()[100:260, 150:350]
PHOTOGRAPHS = ("camera", "astronaut", "coffee", "rocket", "page", "brick", "checkerboard", "moon")


def on_plane(function, plane):
    return function(plane[None, ..., None])[0, ..., 0]


def sky(seed, shape=(96, 96)):
    return np.random.default_rng(seed).poisson(200, shape).astype(float)


def drifting(count=16):
    """A noisy, slightly soft scene that moves under the detector."""
    scene = 500 + 4.0 * ndimage.gaussian_filter(data.camera().astype(float), 1)
    frames = [scene[100 + 5 * step :, 150 + 7 * step :][:96, :96] for step in range(count)]
    return np.random.default_rng(0).poisson(frames).astype(np.uint16)


@pytest.mark.parametrize("rate", [0, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_stuck_lines_are_found_whole_and_nothing_else(seed, rate):
    rng, dirty, planted = np.random.default_rng(seed), CAMERA.copy(), np.zeros(CAMERA.shape, bool)
    row, column = rng.integers(20, 70, 2)
    lines = {0: np.s_[[0, row, row + 1, row + 40]], 255: np.s_[:, [column, -1]], 131: np.s_[:, column + 60]}
    for level, line in lines.items():
        dirty[line], planted[line] = level, True
    found = on_plane(dead_lines, salt_and_pepper(dirty, rate, random_state=seed))
    np.testing.assert_array_equal(found, planted)


def test_a_row_across_a_blank_sky_is_dead_only_beside_one_that_crosses_the_picture():
    frame = CAMERA.copy()
    frame[:30], frame[10] = 255, 0
    assert not on_plane(dead_lines, frame).any()
    frame[90] = 0
    assert np.flatnonzero(on_plane(dead_lines, frame).any(axis=1)).tolist() == [10, 90]


def test_a_column_that_dies_part_way_and_one_that_keeps_its_read_noise_are_found():
    frame, planted = sky(0, (200, 96)) + 300, np.zeros((200, 96), bool)
    frame[90:, 20], frame[:, 60] = 0, np.random.default_rng(0).normal(100, 3, 200)
    planted[90:, 20] = planted[:, 60] = True
    np.testing.assert_array_equal(on_plane(dead_lines, frame), planted)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("share", [0, 0.3, 0.5])
def test_islands_are_scipys_large_labels(share, corners):
    mask = np.random.default_rng(0).random((30, 41)) < share
    labels, count = ndimage.label(mask, np.ones((3, 3)) if corners else None)
    parts = [np.argwhere(labels == label).tolist() for label in range(1, count + 1)]
    found = [np.column_stack(island).tolist() for island in islands(mask, 4, corners=corners)]
    assert sorted(found) == sorted(part for part in parts if len(part) >= 4)


def test_no_line_is_dead_where_most_values_are_zero():
    photons = np.random.default_rng(0).poisson(np.geomspace(0.1, 1, 40)[:, None, None], (40, 128, 256))
    assert not dead_lines(photons[..., None]).any()


def flats_in(plane):
    frames = np.atleast_3d(plane)[None].astype(np.float32)
    return has_flat_specks(frames), flat_specks(frames).found[0, ..., 0]


@pytest.mark.parametrize("shape", [(2, 2), (1, 3), (7, 1), (4, 4)])
def test_flat_specks_are_found_whole_and_nothing_else(shape):
    frame, planted = sky(0), np.zeros((96, 96), bool)
    for number, (row, column) in enumerate(np.argwhere(np.ones((5, 5))) * 22):
        place = np.s_[row : row + shape[0], column : column + shape[1]]
        frame[place], planted[place] = (0, 400 + number)[number % 2], True
    believed, found = flats_in(frame)
    assert believed
    np.testing.assert_array_equal(found, planted)


def test_photographs_dense_hits_text_and_saturated_stars_have_no_flat_specks():
    caption = Image.fromarray(CAMERA)
    pen = ImageDraw.Draw(caption)
    pen.fontmode = "1"
    pen.multiline_text((2, 2), "Little islands, in it: 1.11 - all still.\n" * 10, fill=255)
    points = ndimage.gaussian_filter(1.0 * (np.random.default_rng(0).random((96, 96)) < 0.004), 0.8)
    pictures = [getattr(data, name)() for name in PHOTOGRAPHS] + [np.array(caption)]
    pictures += [(sky(0) + 60_000 * points).clip(0, 4095).round()]
    pictures += [salt_and_pepper(CAMERA, rate, random_state=0) for rate in (0.05, 0.15, 0.3, 0.5)]
    assert [flats_in(picture)[0] for picture in pictures] == [False] * len(pictures)


def test_the_skirts_of_a_fixed_cluster_are_mapped():
    frames, planted = drifting(), np.zeros((96, 96), np.uint16)
    planted[40:43, 50:54] = [[0, 700, 500, 0], [600, 9000, 900, 500], [500, 600, 700, 400]]
    np.testing.assert_array_equal(unspeck.find_defects(frames + planted) > 0, planted > 0)


def test_borders_rules_and_lines_that_are_real_are_not_dead():
    framed, underlined, lit, chart = CAMERA.copy(), CAMERA.copy(), sky(0), np.full((96, 96), 255)
    framed[[0, -1]] = framed[:, [0, -1]] = underlined[50, 20:180] = chart[::12] = 0
    lit[40] += 900
    assert not any(on_plane(dead_lines, plane).any() for plane in (framed, underlined, lit, chart))


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_photographs_have_no_dead_lines_and_no_tracks(name):
    frames = np.atleast_3d(getattr(data, name)())[None]
    assert not dead_lines(frames).any()
    assert not find_tracks(frames).any()


@pytest.mark.parametrize("ends", [(10, 10, 40, 25), (0, 0, 20, 20), (95, 60, 80, 95), (0, 30, 0, 55), (50, 5, 50, 30)])
def test_a_ragged_track_is_found_but_an_even_or_a_blurred_line_is_not(ends):
    line, layer = draw.line(*ends), np.zeros((96, 96))
    layer[line] = 3000 * np.random.default_rng(1).uniform(0.5, 1.5, len(line[0]))
    np.testing.assert_array_equal(on_plane(find_tracks, sky(0) + layer), layer > 0)
    assert not on_plane(find_tracks, sky(0) + 3000 * (layer > 0)).any()
    assert not on_plane(find_tracks, sky(0) + 5 * ndimage.gaussian_filter(layer, 0.85)).any()


@pytest.mark.parametrize("size", [4, 6, 8])
def test_a_large_blob_is_found_whole_but_a_bead_or_a_saturated_star_is_not(size):
    layer, rough = np.zeros((96, 96)), np.random.default_rng(0).uniform(3000, 5000, (96, 96))
    layer[40 : 40 + size, 30 : 30 + size] = layer[:size, -size:] = 1
    for heights in (rough, 4000):
        np.testing.assert_array_equal(on_plane(find_tracks, sky(0) + layer * heights), layer > 0)
    blurred = ndimage.gaussian_filter(layer, 0.85)
    assert not on_plane(find_tracks, sky(0) + 4000 * blurred).any()
    assert not on_plane(find_tracks, np.minimum(sky(0) + 1e6 * blurred, 9000)).any()


def spared(plane):
    canvas = Canvas(torch.tensor(plane, dtype=torch.float32)[None, ..., None])
    values = canvas.values[0]
    at = (values > 50).nonzero()[:, 0]
    found = torch.zeros_like(values, dtype=torch.bool)
    found[at] = focused(canvas, values, at, torch.zeros_like(values), torch.ones_like(values))
    return canvas.as_frames(found)[0].numpy()


@pytest.mark.parametrize("seed", range(10))
def test_any_sum_of_gaussian_spots_is_focused_and_a_hit_on_it_is_not(seed):
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:12, :12]
    spread = rng.uniform(1.8, 3) / 2.355
    centres = rng.uniform(-0.5, 11.5, (3, 2))
    light = sum(1000 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * spread**2)) for y, x in centres)
    assert spared(light)[light > 200].all()
    flank = tuple(np.argwhere((light > 50) & (light < 400))[seed])
    light[flank] += 4000
    assert not spared(light)[flank]


@pytest.mark.parametrize("size", range(1, 6))
def test_a_flat_blob_is_not_focused(size):
    assert not spared(np.pad(np.full((size, size), 1000.0), 4)).any()


def test_defects_of_the_whole_run_and_of_a_part_are_told_apart():
    frames, expected = drifting(), np.zeros((96, 96), np.uint8)
    frames[:, 10, 10] += 900
    frames[:, 0, 95] += 900
    frames[:, 50, 20:22] += 3000
    frames[:, 70, 70] = frames[:, :, 40] = 0
    frames[11:, 30, 60] += 900
    frames[:10, 80, 15] += 900
    frames[3, 20, 80] += 5000
    expected[10, 10] = expected[0, 95] = expected[50, 20:22] = expected[70, 70] = expected[:, 40] = 255
    expected[30, 60] = expected[80, 15] = 128
    found = unspeck.find_defects(frames)
    np.testing.assert_array_equal(found == 255, expected == 255)
    assert (found[expected == 128] == 128).all()
    assert np.count_nonzero(found != expected) < 6


def test_motionless_stars_text_and_texture_are_not_defects():
    rng, stars = np.random.default_rng(0), np.zeros((128, 128))
    stars[*rng.integers(0, 128, (2, 30))] = 10 ** rng.uniform(3, 5, 30)
    for still in (200 + ndimage.gaussian_filter(stars, 0.85), 4.0 * data.page(), 4.0 * data.brick()[:128]):
        assert np.mean(unspeck.find_defects(rng.poisson(still, (12, *still.shape))) == 255) < 1e-4


def test_dark_frames_give_warm_pixels_and_columns_but_not_passing_hits():
    darks, planted = sky(0, (5, 96, 96)), np.zeros((96, 96), bool)
    planted[5, 5] = planted[40:43, 40:43] = planted[30:, 70] = True
    darks[:, planted] += 250
    darks[2, 60, 10] += 9000
    np.testing.assert_array_equal(unspeck.find_defects(darks, dark=True) > 0, planted)


def test_too_few_frames_are_refused_with_advice():
    with pytest.raises(unspeck.InputError, match="dark frames"):
        unspeck.find_defects(drifting(3))


@pytest.mark.parametrize("size", [(6, 8), (5, 8), (7, 3)])
def test_a_mosaic_splits_into_its_colours_and_back(size):
    frames = np.random.default_rng(0).integers(0, 99, (2, *size, 1))
    planes = to_planes(frames)
    for plane, (row, column) in enumerate(np.ndindex(2, 2)):
        colour = frames[:, row::2, column::2, 0]
        np.testing.assert_array_equal(planes[:, : colour.shape[1], : colour.shape[2], plane], colour)
    np.testing.assert_array_equal(to_mosaic(planes, size), frames)


def test_a_map_is_made_from_any_axes_and_names_the_files_that_it_lacks(tmp_path, caplog):
    darks, hot = np.stack([sky(seed) for seed in range(6)]).reshape(3, 2, 96, 96), np.zeros((96, 96, 2), bool)
    darks[:, 1, 30, 40], hot[30, 40, 1] = 5000, True
    np.save(tmp_path / "darks.npy", darks)
    (tmp_path / "cut.npy").write_bytes(b"short")
    for given in (darks, tmp_path):
        np.testing.assert_array_equal(unspeck.find_defects(given, dark=True, axes="TCYX") == 255, hot)
    assert "cut.npy" in caplog.text
