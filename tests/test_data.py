"""Scaling, tiles, sampling, corruption and metrics."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio

from unspeck import corruption, metrics
from unspeck.data import packing, sampling
from unspeck.data.scaling import Scaling, cast
from unspeck.data.source import ArraySource
from unspeck.data.tiles import tiles


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([300.0, -4.0, 1.6], "uint8", [255, 0, 2]),
        ([4e4, -4e4, -1.6], ">i2", [32767, -32768, -2]),
        ([1e30, -1e30], "int64", [2**63 - 1024, -(2**63)]),
        ([1e9, 0.5], "float16", [65504, 0.5]),
    ],
)
def test_cast_rounds_and_clips(values, dtype, expected):
    result = cast(np.array(values), dtype)
    assert result.dtype == dtype
    assert result.tolist() == expected


def test_scaling_ignores_units_and_outliers(grey):
    crops = grey[0][..., None].astype(float)
    other = crops * 2.0**-20 + 8
    other[0, 0, 0] = 1e300
    plain, odd = Scaling.of(crops), Scaling.of(other)
    assert plain.unit == [1]
    np.testing.assert_array_equal(odd.apply(other)[1:], plain.apply(crops)[1:])
    assert np.isfinite(odd.apply(other)).all()
    np.testing.assert_array_equal(plain.undo(plain.apply(crops)), crops)


@pytest.mark.parametrize("seed", range(20))
def test_tile_cores_cover_a_frame_once(seed):
    height, width, size = np.random.default_rng(seed).integers(1, 90, 3)
    frame, covered = np.arange(height * width).reshape(height, width), np.zeros((height, width))
    for tile in tiles(height, width, size, halo=4):
        covered[tile.core] += 1
        np.testing.assert_array_equal(frame[tile.outer][tile.inner], frame[tile.core])
    assert (covered == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_packed_tiles_give_what_whole_frames_give(seed, monkeypatch):
    monkeypatch.setattr(packing, "TILE", 40)
    rng = np.random.default_rng(seed)
    blocks = [rng.integers(1, 99, (rng.integers(1, 9), *rng.integers(1, 100, 2), 2)) for _ in range(6)]

    def widen(frames):
        return ndimage.maximum_filter(np.nan_to_num(frames), 9, axes=(1, 2), mode="constant")

    def on_batch(batch):
        values = batch.gather(blocks, Scaling(np.zeros(2), np.ones(2)))
        return widen(values), batch.gather(blocks)

    results = packing.map_tiles(on_batch, blocks, packing.Packing(2, 4, 2, 32, 5000))
    for block, (wide, same) in zip(blocks, results, strict=True):
        np.testing.assert_array_equal(wide, widen(block))
        np.testing.assert_array_equal(same, block)


def test_a_small_collection_is_sampled_whole():
    arrays = [np.arange(200 * 150).reshape(200, 150), -np.arange(1, 64).reshape(3, 3, 7)]
    crops = sampling.sample_crops(
        [ArraySource(array, None) for array in arrays], np.random.default_rng(0), sampling.Budget()
    )
    assert sorted(crops[np.isfinite(crops)]) == list(range(-63, 200 * 150))


def test_a_huge_collection_is_sampled_within_bounds():
    class Counting(ArraySource):
        reads = 0

        def read(self, frames):
            self.reads += 1
            return super().read(frames)

    source = Counting(np.broadcast_to(np.uint16(1), (100_000, 2048, 2048)), None)
    budget = sampling.Budget()
    assert sampling.sample_crops([source], np.random.default_rng(0), budget).size == budget.pixels
    assert source.reads == sampling.FEWEST_FRAMES


@pytest.mark.parametrize("whole_pixels", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "options", "allowed"),
    [
        (corruption.salt_and_pepper, {}, {0, 255}),
        (corruption.random_values, {"levels": (3, 5)}, {3, 4, 5}),
        (corruption.spots, {"heights": (153, 900)}, {253, 254, 255}),
    ],
)
def test_corruption_has_its_rate_and_values(corrupt, options, allowed, whole_pixels):
    clean = np.full((200, 200, 3), 100, np.uint8)
    dirty = corrupt(clean, 0.2, whole_pixels=whole_pixels, random_state=0, **options)
    struck = dirty != 100
    assert (clean == 100).all()
    assert set(dirty[struck]) == allowed
    assert struck.mean() == pytest.approx(0.2, abs=0.01)
    assert struck.all(axis=-1).mean() == pytest.approx(0.2 if whole_pixels else 0.008, rel=0.2)


def test_metrics(grey):
    clean, dirty = grey
    expected = np.mean([peak_signal_noise_ratio(*pair) for pair in zip(clean, dirty, strict=True)])
    assert metrics.psnr(dirty, clean, data_range=255) == pytest.approx(expected)
    assert metrics.rmse(np.uint8([[0, 9]]), np.uint8([[3, 5]])) == pytest.approx(12.5**0.5)
    assert metrics.damage(np.array([1, 0, 3]), np.array([1, 2, 9]), np.array([1, 2, 3])) == 0.5
