"""One set of defaults, with a shorter fit, against a switching median that is tuned on the clean data."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data

import unspeck
from unspeck.corruption import random_values, salt_and_pepper, spots
from unspeck.metrics import damage, rmse

CAMERA = data.camera()[None, 80:272, 140:332]
ASTRONAUT = data.astronaut()[None, 40:168, 150:278]
SENSOR = np.random.default_rng(0).poisson(500 + 4.0 * ndimage.gaussian_filter(CAMERA, (0, 2, 2))).astype(np.uint16)


def clean(images):
    return unspeck.clean_images(images, max_iter=400, batch_size=512)


def tuned_median_error(dirty, truth):
    errors = []
    for size in (3, 5, 7):
        median = ndimage.median_filter(dirty, size, axes=(1, 2))
        excess = np.abs(dirty.astype(float) - median)
        errors += [
            rmse(np.where(excess > bar, median, dirty), truth) for bar in truth.std() * np.geomspace(0.05, 9, 15)
        ]
    return min(errors)


def text():
    page = Image.new("L", (256, 256), 255)
    pen, rng = ImageDraw.Draw(page), np.random.default_rng(0)
    pen.fontmode = "1"
    for top in range(0, 256, 14):
        pen.text((2, top), "".join(rng.choice(list("abcdefgh ijklmnop qrstuvw"), 50)), fill=int(rng.integers(5, 60)))
    return np.array(page)[None]


def stars():
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:192, :192]
    sky = np.full((2, 192, 192), 200.0)
    for frame in sky:
        for y, x in rng.uniform(0, 192, (40, 2)):
            frame += 10 ** rng.uniform(2.3, 4) * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 1.45)
    return rng.poisson(sky).astype(np.uint16)


def bands():
    rng = np.random.default_rng(0)
    return (ASTRONAUT[:, :96, :96] @ rng.random((3, 7)) + rng.normal(0, 2, (1, 96, 96, 7))).astype(np.float32)


def blobs(truth):
    rng = np.random.default_rng(1)
    hit = ndimage.binary_dilation(rng.random(truth.shape) < 0.001, np.ones((1, 3, 3))) | (
        rng.random(truth.shape) < 0.005
    )
    return truth + (hit * rng.uniform(500, 9000, truth.shape)).astype(np.uint16)


def dust(truth, shape=(2, 2), level=None):
    rng, dirty = np.random.default_rng(0), truth.copy()
    for row, column in rng.integers(0, truth.shape[1:3], (truth[0].size // 300, 2)):
        dirty[:, row : row + shape[0], column : column + shape[1]] = rng.integers(256) if level is None else level
    return dirty


def one_frame_in_three(truth):
    return np.concatenate([random_values(truth[:1], 0.3, random_state=0), truth[1:]])


SEED = {"random_state": 0}
CASES = {
    "salt and pepper at 50%": (CAMERA, lambda x: salt_and_pepper(x, 0.5, **SEED), 0.7),
    "random values": (CAMERA, lambda x: random_values(x, 0.2, **SEED), 0.9),
    "stuck at mid-grey": (CAMERA, lambda x: salt_and_pepper(x, 0.3, levels=(128, 128), **SEED), 0.5),
    "dust": (CAMERA, dust, 0.9),
    "dropped runs": (CAMERA, lambda x: dust(x, (1, 5), 0), 0.7),
    "single channels": (ASTRONAUT, lambda x: salt_and_pepper(x, 0.1, **SEED), 0.3),
    "whole pixels": (ASTRONAUT, lambda x: random_values(x, 0.15, whole_pixels=True, **SEED), 0.8),
    "spots on 16 bits": (SENSOR, lambda x: spots(x, 0.01, heights=(400, 9000), **SEED), 1.0),
    "signed": (16 * CAMERA.astype(np.int16) - 2000, lambda x: random_values(x, 0.1, levels=(-9000, 9000), **SEED), 0.9),
    "tiny floats": (CAMERA * 1e-12, lambda x: salt_and_pepper(x, 0.1, levels=(-1e30, 1.0), **SEED), 0.7),
    "seven bands": (bands(), lambda x: spots(x, 0.03, heights=(200, 900), **SEED), 0.6),
    "one bad frame": (np.concatenate([CAMERA, CAMERA[:, ::-1], CAMERA[..., ::-1]]), one_frame_in_three, 0.9),
}


@pytest.mark.parametrize("case", CASES)
def test_beats_a_tuned_median(case):
    truth, corrupt, share = CASES[case]
    dirty = corrupt(truth)
    assert rmse(clean(dirty).data, truth) < share * tuned_median_error(dirty, truth)


@pytest.mark.parametrize(
    "truth", [CAMERA, ASTRONAUT, SENSOR, text(), stars()], ids=["grey", "colour", "sensor", "text", "stars"]
)
def test_clean_data_is_left_alone(truth):
    assert damage(clean(truth).data, truth, truth) < 3e-4


def test_blobs_go_and_leave_about_the_error_of_a_tuned_median():
    """Both fill a smooth scene down to its noise, so one missed pixel decides which is ahead."""
    dirty = blobs(SENSOR)
    result = clean(dirty)
    assert result.mask[dirty != SENSOR].mean() > 0.99
    assert rmse(result.data, SENSOR) < 1.25 * tuned_median_error(dirty, SENSOR)


def test_the_learnt_corruption_is_the_planted_one():
    dirty = salt_and_pepper(SENSOR, 0.2, levels=(0, 4095), **SEED)
    learnt = clean(dirty).model.corruption_
    # About 6,000 pixels lie away from other suspects and count, so the standard error is 0.005.
    assert learnt.rate == pytest.approx(0.2, abs=0.02)
    assert str(learnt).startswith("stuck values at 0 and 4095 (")


def test_pepper_is_found_beside_a_black_background():
    truth = ndimage.zoom(
        np.kron(np.random.default_rng(0).random((1, 24, 24)) < 0.3, np.ones((1, 4, 4))), (1, 2, 2), order=1
    )
    truth = (truth * 253).round().astype(np.uint8)
    dirty = salt_and_pepper(truth, 0.2, **SEED)
    result = clean(dirty)
    assert result.mask[(truth == 253) & (dirty == 0)].mean() > 0.95
    assert damage(result.data, dirty, truth) < 0.01


def test_text_on_a_photograph_survives_cleaning():
    letters = text()[:, :192, :192]
    truth = np.where(letters < 255, letters, CAMERA // 2 + 120)
    dirty = salt_and_pepper(truth, 0.05, **SEED)
    result = clean(dirty)
    assert np.mean((result.data != dirty)[(letters < 255) & (dirty == truth)]) < 0.04
    assert rmse(result.data, truth) < 0.5 * rmse(dirty, truth)


@pytest.mark.parametrize("missing", [0.85, 0.95, 1])
def test_a_small_noisy_picture_with_a_mostly_missing_half_keeps_its_good_values(missing):
    rng = np.random.default_rng(0)
    hit = rng.random((48, 64)) < 0.02
    dirty = np.where(hit, 900, rng.normal(100, 3, hit.shape))
    dirty[:, 32:][rng.random((48, 32)) < missing] = np.nan
    mask = unspeck.clean_images(dirty).mask
    assert mask[:, :32][hit[:, :32]].all()
    assert mask[~hit & ~np.isnan(dirty)].mean() < 0.01


def test_a_dithered_picture_is_left_alone():
    dithered = np.array(Image.fromarray(CAMERA[0]).convert("1").convert("L"))
    assert not unspeck.clean_images(dithered, max_iter=100).mask.any()
