"""The fast forms beside torch's plain ones, and work on several threads beside work on one."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unspeck.estimators import mixture
from unspeck.learning import kernels
from unspeck.learning.canvas import NEIGHBOURS, Canvas
from unspeck.learning.shapes import component_sizes
from unspeck.learning.threads import on_cores


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_lookups_equal_plain_indexing():
    tables, places = random(3, 20), random(3, 50, seed=1).abs().mul(5).clamp_max(19.9)
    assert torch.equal(kernels.look_up(tables, places), tables.gather(1, places.long()))
    index = places.long()
    for planes in (tables, tables[:1], tables[0], tables > 0):
        assert torch.equal(kernels.gather(planes, index), planes[..., index])
    assert torch.equal(kernels.kept(tables, tables[0] > 0), tables[:, tables[0] > 0])


@pytest.mark.parametrize("count", [0, 1, 4])
def test_among_is_isin(count):
    values = random(100).mul(3).round().index_fill(0, torch.tensor([5]), torch.nan)
    levels = torch.arange(count).float()
    assert torch.equal(kernels.among(values, levels), torch.isin(values, levels))


def test_asinh_holds_over_the_whole_range():
    values = torch.cat([random(100), random(100).sign() * torch.logspace(0, 7, 100), torch.zeros(1)])
    torch.testing.assert_close(kernels.asinh(values), values.asinh(), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("rows", [1, 256, 257, 1000])
def test_a_layer_gives_the_same_by_either_way(rows):
    layer, given = torch.nn.Linear(21, 10), random(rows, 21)
    with torch.no_grad():
        torch.testing.assert_close(kernels.affine(layer, kernels.rounded_up(given))[:rows], layer(given))


@pytest.mark.parametrize("count", [8, 36])
def test_counting_neighbours_is_a_correlation_within_each_frame(count):
    frames = random(3, 9, 7, 1) > 0
    canvas, window = Canvas(frames.float()), np.zeros((1, 7, 7), int)
    window[0, *(np.array(NEIGHBOURS[:count]).T + 3)] = 1
    found = canvas.as_frames(canvas.count_around(canvas.lay(frames, False), count))[0]
    np.testing.assert_array_equal(found, ndimage.correlate(frames[..., 0].int().numpy(), window, mode="constant"))


def test_parts_share_the_threads_and_leave_the_callers_count_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        assert on_cores(lambda part: (part, torch.get_num_threads()), range(6)) == [(part, 1) for part in range(6)]
        assert on_cores(lambda _: torch.get_num_threads(), range(2)) == [2, 2]
        assert torch.get_num_threads() == 4
        with pytest.raises(ZeroDivisionError):
            on_cores(lambda part: 1 / part, range(6))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("edges", [0, 150, 400])
def test_component_sizes_agree_with_scipy(edges):
    rng = np.random.default_rng(edges)
    path = rng.permutation(400)[: edges // 2 + 1]  # long, and numbered out of order
    starts, ends = np.hstack([rng.integers(400, size=(2, edges // 2)), [path[:-1], path[1:]]])
    labels = connected_components(coo_array((np.ones(edges), (starts, ends)), shape=(400, 400)), directed=False)[1]
    sizes = component_sizes(400, torch.from_numpy(starts), torch.from_numpy(ends))
    assert sizes.tolist() == np.bincount(labels)[labels].tolist()


def test_cleaning_on_several_threads_equals_cleaning_on_one(grey, grey_model, monkeypatch):
    monkeypatch.setattr(mixture, "PACKING", mixture.PACKING._replace(batch_values=1))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(grey_model.transform(grey[1]))
    finally:
        torch.set_num_threads(before)
    assert (results[0] != grey[1]).any()
    np.testing.assert_array_equal(*results)


def test_blocks_that_are_joined_get_what_each_would_alone(grey, grey_model):
    frames = grey[1][..., None]
    blocks = [frames[:1, :40], frames[1:, :40], frames[:1, :30], frames[2:, :40], frames[:1, 40:80]]
    for block, together in zip(blocks, grey_model.repair(blocks), strict=True):
        (alone,) = grey_model.repair([block])
        np.testing.assert_array_equal(together.mask, alone.mask)
        np.testing.assert_allclose(together.data, alone.data, atol=1)
