"""Dask arrays, and a real cluster on loopback."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import tifffile
import xarray
from click.testing import CliRunner
from pictures import Capper, noise

import unspeck
from unspeck.cli.main import unspeck as command
from unspeck.data import bands, repair, source
from unspeck.workflow import workers

LOOPBACK = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (source, repair):
        monkeypatch.setattr(module, "BLOCK_VALUES", 25_000)


@pytest.fixture(scope="module")
def film(grey):
    frames = np.stack([np.roll(grey[1][0], shift, axis=1) for shift in range(6)])
    return frames, unspeck.MixtureAutoencoder(max_iter=30, batch_size=256, width=16, depth=1, temporal=True).fit(frames)


def assert_lazy_and_equal(lazy, eager):
    parts = lazy.data, lazy.mask, lazy.score
    assert all(map(dask.is_dask_collection, parts))
    assert np.any(eager.mask)
    for found, expected in zip(dask.compute(*parts), (eager.data, eager.mask, eager.score), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("chunks", [-1, (1, -1, -1), (4, 37, 50)])
@pytest.mark.parametrize("limit", [2**23, 12_000], ids=["whole", "in bands"])
def test_any_chunks_give_the_numpy_result(film, chunks, limit, monkeypatch):
    frames, model = film[0].reshape(-1, 288, 120) if limit < 2**23 else film[0], film[1]
    monkeypatch.setattr(bands, "BAND_VALUES", limit)
    monkeypatch.setattr(bands, "THINNEST", 96)
    lazy = unspeck.clean_images(da.from_array(frames, chunks), model=model)
    assert_lazy_and_equal(lazy, unspeck.clean_images(frames, model=model))


@pytest.mark.parametrize(
    ("shape", "axes", "protect"),
    [
        ((70, 80), None, None),
        ((70, 80, 4), None, (70, 80)),
        ((3, 2, 2, 70, 80), "TZCYX", (3, 2, 2, 70, 80)),
        ((2, 80, 5, 70), "CXTY", (80, 70)),
    ],
)
def test_axes_and_protection_work_lazily(shape, axes, protect):
    values, mask = noise(shape, ">u2"), protect and noise(protect) % 3 == 0
    eager = unspeck.clean_images(values, model=Capper(), axes=axes, protect=mask)
    lazy_mask = protect and da.from_array(mask, 30)
    assert_lazy_and_equal(
        unspeck.clean_images(da.from_array(values, 33), model=Capper(), axes=axes, protect=lazy_mask), eager
    )


def test_xarray_lists_and_estimators_stay_lazy(film):
    frames, model = film
    labelled = xarray.DataArray(frames, {"time": range(6)}, ("time", "y", "x"), "counts").transpose("y", "time", "x")
    lazy = unspeck.clean_images(labelled.chunk({"time": 4}), model=model)
    assert lazy.data.chunks
    xarray.testing.assert_identical(lazy.data.compute(), unspeck.clean_images(labelled, model=model).data)

    pictures = [frames[0], frames[1, :40], frames[2]]
    for method in (model.transform, model.detect):
        np.testing.assert_array_equal(method(da.from_array(frames, 50)).compute(), method(frames), strict=True)
        np.testing.assert_equal(list(dask.compute(*method(list(map(da.from_array, pictures))))), method(pictures))
    rows = unspeck.RobustPCA().fit(frames[0])
    np.testing.assert_array_equal(rows.transform(da.from_array(frames[0], 50)).compute(), rows.transform(frames[0]))


def test_a_fit_reads_only_its_sample_and_a_result_only_its_chunks():
    read = []

    def frame(block_id=None):
        read.append(block_id[0])
        return noise((1, 512, 512))

    stack = da.map_blocks(frame, chunks=((1,) * 2000, 512, 512), meta=np.empty((0, 0, 0), "u2"))
    result = unspeck.clean_images(stack, max_iter=2, width=8, depth=0, defects=False, temporal=False)
    assert 16 < len(read) < 300
    read.clear()
    assert result.data[700].compute().shape == (512, 512)
    assert read == [700]


@pytest.mark.parametrize("limit", [2**23, 6000], ids=["whole", "large"])
def test_a_lazy_fit_equals_the_numpy_fit(film, limit, monkeypatch):
    monkeypatch.setattr(bands, "BAND_VALUES", limit)
    options = {"max_iter": 5, "width": 8, "depth": 0}
    lazy = unspeck.clean_images(da.from_array(film[0], (4, 50, 50)), **options)
    assert_lazy_and_equal(lazy, unspeck.clean_images(film[0], **options))


def test_dask_arrays_that_cannot_be_used_are_explained():
    stack = da.from_array(noise((4, 9, 9)))
    with pytest.raises(unspeck.InputError, match="compute_chunk_sizes"):
        unspeck.clean_images(stack[stack[:, 0, 0] > 9])
    with pytest.raises(unspeck.InputError, match="masked"):
        unspeck.clean_images(da.ma.masked_less(stack, 9))


@pytest.fixture(scope="module")
def cluster():
    """A scheduler on loopback, and its two worker processes by name."""
    with ExitStack() as stack:
        local = stack.enter_context(distributed.LocalCluster(**LOOPBACK))
        client, processes = stack.enter_context(distributed.Client(local, set_as_default=False)), {}
        for name in ("first", "second"):
            flags = f"--no-nanny --no-dashboard --host 127.0.0.1 --nthreads 1 --name {name}".split()
            worker = [sys.executable, "-m", "dask", "worker", local.scheduler_address, *flags]
            processes[name] = stack.enter_context(subprocess.Popen(worker))
            stack.callback(processes[name].kill)
        client.wait_for_workers(2, timeout=300)
        yield client, processes


def test_a_cluster_gives_the_same_result_even_if_a_worker_is_killed(film, folder, cluster, tmp_path, monkeypatch):
    (frames, model), (client, processes) = film, cluster
    lazy = model.transform(da.from_array(frames, (4, 50, 50)))
    np.testing.assert_array_equal(client.compute(lazy).result(), model.transform(frames))

    tifffile.imwrite(folder / "stack.tif", np.tile(frames, (3, 1, 1)), photometric="minisblack")
    unspeck.save(model, tmp_path / "model")

    def run(name, *options):
        places = ["-o", tmp_path / name / "out", "--masks", tmp_path / name / "masks", "--model", tmp_path / "model"]
        result = CliRunner().invoke(command, list(map(str, ["clean", folder, *places, *options])))
        assert result.exit_code == 0, result.output
        files = (path for path in sorted((tmp_path / name).rglob("*")) if path.is_file())
        return result.stdout.splitlines()[:-1], [(path.name, path.read_bytes()) for path in files]

    def result_after_a_kill(self, future, result=workers.Cluster.result):
        """The first worker that is seen with a task in hand is killed."""
        if all(process.returncode is None for process in processes.values()):
            known = client.scheduler_info()["workers"]
            for name in [known[address]["name"] for address, tasks in client.processing().items() if tasks][:1]:
                processes[name].kill()
                processes[name].wait()
        return result(self, future)

    monkeypatch.setattr(workers.Cluster, "result", result_after_a_kill)
    assert run("there", "--scheduler", client.scheduler.address) == run("here")
    assert len(client.nthreads()) == 1


def test_a_run_that_loses_its_scheduler_says_so_and_can_go_on_alone(folder, tmp_path, monkeypatch, caplog):
    def result_after_the_end(self, future, result=workers.Cluster.result):
        local.close()
        return result(self, future)

    monkeypatch.setattr(workers.Cluster, "result", result_after_the_end)
    with distributed.LocalCluster(**LOOPBACK) as local, pytest.raises(unspeck.UnspeckError, match="cluster failed"):
        unspeck.clean_files(folder, tmp_path / "out", Capper(), scheduler=local.scheduler_address)
    assert "has no workers yet" in caplog.text
    assert len(unspeck.clean_files(folder, tmp_path / "out", Capper()).files) == 3


def test_a_scheduler_that_cannot_be_used_is_explained_before_any_work(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:  # this port is ours, and does not listen
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "nonsense://"):
            with pytest.raises(unspeck.InputError, match=f"Cannot reach a Dask scheduler at {address}"):
                unspeck.clean_files(folder, tmp_path / "out", scheduler=address)
        monkeypatch.setattr("unspeck.data.extras.find_spec", lambda name: None)
        with pytest.raises(unspeck.InputError, match=r"pip install 'unspeck\[dask\]'"):
            unspeck.clean_files(folder, tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
