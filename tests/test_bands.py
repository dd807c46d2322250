"""Frames too large to hold whole. The limit is lowered here, so that small ones are cut up."""

import errno
import io
import tempfile
import tracemalloc

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from pictures import Capper, noise
from PIL import Image
from skimage import data

import unspeck
from unspeck.corruption import salt_and_pepper
from unspeck.data import bands, sampling
from unspeck.data.mosaic import MosaicSource
from unspeck.io import find_images, open_image, pieces, stored, tiff_segments
from unspeck.workflow.check import run_trial

TALL = salt_and_pepper(data.camera()[:421, 200:280], 0.03, random_state=0)


def lower_limit(monkeypatch, values=9000):
    monkeypatch.setattr(bands, "BAND_VALUES", values)
    monkeypatch.setattr(bands, "THINNEST", 96)
    monkeypatch.setattr(pieces, "MAPPED_BYTES", values)
    monkeypatch.setattr(stored, "SLAB_BYTES", 10 * values)
    monkeypatch.setattr(tiff_segments, "STRIP_BYTES", values // 3)


def values_of(path, axes=None):
    return open_image(path, axes).sources[0].read_as_is(slice(None))


def tiff(**options):
    return lambda path, values: tifffile.imwrite(path, values, **{"photometric": "minisblack"} | options)


def hdf5(**options):
    def save(path, values):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, **options)

    return save


def pillow(change=lambda image: image):
    return lambda path, values: change(Image.fromarray(values)).save(path)


def png(path, values):
    path.write_bytes(imagecodecs.png_encode(values))


GREY, STACK, COLOUR, PLANES = (421, 50), (2, 421, 50), (421, 50, 3), (3, 421, 50)
FILES = {
    "raw.tif": (STACK, "u2", tiff(byteorder=">")),
    "imagej.tif": (STACK, "u2", tiff(imagej=True, truncate=True, metadata={"axes": "TYX"})),
    "strips.tif": (STACK, "u2", tiff(compression="zlib", predictor=True, rowsperstrip=7, byteorder=">")),
    "wide strips.tif": (GREY, "u2", tiff(compression="zlib", rowsperstrip=100)),
    "one strip.tif": (GREY, "f4", tiff(compression="lzw", predictor=True, rowsperstrip=421)),
    "tiles.tif": (COLOUR, "u1", tiff(compression="zstd", tile=(32, 16), photometric="rgb")),
    "raw tiles.tif": (GREY, "u2", tiff(tile=(48, 32))),
    "planes.tif": (PLANES, "u1", tiff(compression="packbits", photometric="rgb", planarconfig="separate")),
    "jpeg.tif": (COLOUR, "u1", tiff(compression="jpeg", photometric="rgb", tile=(32, 32))),
    "packed.tif": (GREY, "u2", tiff(bitspersample=15)),
    "bits.tif": (GREY, "u1", lambda path, values: tifffile.imwrite(path, values > 99)),
    "palette.tif": (COLOUR, "u1", pillow(lambda image: image.quantize())),
    "alpha.npy": ((421, 50, 4), "u1", np.save),
    "fortran.npy": (STACK, ">f4", lambda path, values: np.save(path, np.asfortranarray(values))),
    "CZYX.npy": ((2, *STACK), "u2", np.save),
    "XY.npy": ((50, 421), "u2", np.save),
    "a.npz": (GREY, "u2", np.savez_compressed),
    "plain.h5": (STACK, "u2", hdf5()),
    "chunks.h5": (STACK, "u2", hdf5(chunks=(2, 60, 20), compression="gzip")),
    "rows.h5": (STACK, "u2", hdf5(chunks=(1, 60, 20), compression="gzip")),
    "one chunk.h5": (GREY, "f4", hdf5(chunks=GREY)),
    "a.zarr": (COLOUR, "u2", lambda path, values: zarr.create_array(path, data=values, chunks=(50, 30, 1))),
    "a.fits": (STACK, "u2", lambda path, values: fits.writeto(path, values, checksum=True)),
    "a.fits.gz": (GREY, "f4", fits.writeto),
    "a.fz": (
        GREY,
        "i2",
        lambda path, values: fits.CompImageHDU(values, tile_shape=(10, values.shape[1])).writeto(path),
    ),
    "cube.fz": (STACK, "f4", lambda path, values: fits.CompImageHDU(values, tile_shape=(1, 16, 16)).writeto(path)),
    "deep.png": (COLOUR, "u2", png),
    "alpha.png": ((421, 50, 2), "u1", png),
    "palette.png": (
        COLOUR,
        "u1",
        pillow(lambda image: image.quantize(16).remap_palette(range(16), bytes(range(30, 78)))),
    ),
    "bits.png": (GREY, "u1", pillow(lambda image: image.convert("1"))),
    "a.ppm": (COLOUR, "u1", pillow()),
    "a.bmp": (COLOUR, "u1", pillow()),
    "a.jpg": (GREY, "u1", pillow()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_bands_equals_the_file_in_one(name, tmp_path, monkeypatch):
    shape, dtype, save = FILES[name]
    save(path := tmp_path / name, noise(shape, dtype))
    axes = name.removesuffix(".npy") if name[0].isupper() else None

    def run(folder):
        summary = unspeck.clean_files(path, folder / "out", Capper(), masks=folder / "masks", axes=axes)
        assert not summary.failures
        return summary, *(values_of(next((folder / part).iterdir()), axes) for part in ("out", "masks"))

    given, whole = values_of(path, axes), run(tmp_path / "whole")
    lower_limit(monkeypatch)
    assert open_image(path, axes).sources[0].is_large
    cut = run(tmp_path / "cut")
    assert cut[0].lines() == whole[0].lines()
    assert (cut[1] != given).any() == (cut[0].rate > 0) == ("bits" not in name)
    monkeypatch.undo()
    for part, expected in zip(("out", "masks"), whole[1:], strict=True):
        np.testing.assert_array_equal(values_of(next((tmp_path / "cut" / part).iterdir()), axes), expected, strict=True)
    if name.endswith((".fits", ".fz")):
        with fits.open(cut[0].files[0].output, disable_image_compression=True) as units:
            assert units[-1].verify_checksum() == units[-1].verify_datasum() == 1
    if name.endswith(".tif"):
        with tifffile.TiffFile(whole[0].files[0].output) as old, tifffile.TiffFile(cut[0].files[0].output) as new:
            np.testing.assert_array_equal(new.asarray(), old.asarray())
            facts = ("compression", "predictor", "tile", "planarconfig", "bitspersample", "photometric", "description")
            assert [getattr(new.pages[0], fact) for fact in facts] == [getattr(old.pages[0], fact) for fact in facts]


@pytest.mark.parametrize("name", ["raw.tif", "wide strips.tif", "a.npz", "plain.h5", "a.fits", "a.fz", "deep.png"])
def test_a_large_frame_is_never_held_whole(name, tmp_path, monkeypatch):
    frame = noise((10_000, 400))
    FILES[name][2](path := tmp_path / name, frame)
    lower_limit(monkeypatch, 2**16)
    monkeypatch.setattr("unspeck.estimators.cleaner.GLANCE", sampling.Budget(2**14))
    tracemalloc.start()
    summary = unspeck.clean_files(path, tmp_path / "out", Capper(), masks=tmp_path / "masks")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.total("values") == frame.size
    assert peak < 0.7 * frame.nbytes


@pytest.mark.parametrize("name", ["strips.tif", "deep.png"])
def test_damage_late_in_a_large_frame_fails_that_file(name, tmp_path, monkeypatch):
    FILES[name][2](path := tmp_path / name, noise(GREY))
    content = bytearray(path.read_bytes())
    content[-3000:-2990] = bytes(10)
    path.write_bytes(content)
    lower_limit(monkeypatch)
    assert list(unspeck.clean_files(path, tmp_path / "out", Capper()).failures) == [path]
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("options", [{}, {"bayer": True}, {"temporal": True}], ids=["plain", "bayer", "temporal"])
def test_bands_leave_no_seams_and_files_get_what_arrays_get(options, quick, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frames = np.stack([TALL, np.roll(TALL, 1, axis=1)])
    defects, protect = rng.random(TALL.shape) < 0.01, rng.random(frames.shape) < 0.2
    whole = unspeck.clean_images(frames, defects=defects, protect=protect, **quick | {"max_iter": 40} | options)
    lower_limit(monkeypatch)
    cut = unspeck.clean_images(frames, model=whole.model, protect=protect)
    assert cut.mask[defects & ~protect].all()
    np.testing.assert_array_equal(cut.mask, whole.mask)
    np.testing.assert_allclose(cut.data, whole.data, atol=1)

    for name, values in {"a.npy": frames, "protect.npy": protect, "map.npy": defects}.items():
        np.save(tmp_path / name, values)
    given = {"protect": tmp_path / "protect.npy", "defects": tmp_path / "map.npy", "report": tmp_path / "report.html"}
    summary = unspeck.clean_files(tmp_path / "a.npy", tmp_path / "b.npy", whole.model, **given)
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), cut.data)
    assert (summary.total("replaced"), summary.total("fixed")) == (cut.mask.sum(), (defects & ~protect).sum())


def test_a_dead_column_goes_and_a_drawn_line_that_crosses_bands_stays(grey_model, monkeypatch):
    frame = np.random.default_rng(0).normal(120, 4, (700, 80)).astype(np.uint8)
    frame[:, 20], frame[:330, 40], frame[40:660, 60] = 30, 30, 30
    whole = unspeck.clean_images(frame, model=grey_model).mask
    lower_limit(monkeypatch)
    cut = unspeck.clean_images(frame, model=grey_model).mask
    assert cut[:, 20].all()
    assert cut[:330, 40].all()
    assert cut[:, 60].mean() < 0.05
    np.testing.assert_array_equal(cut, whole)


def test_a_method_of_whole_frames_keeps_them(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", frames := salt_and_pepper(np.tile(TALL[:150], (8, 1, 1)), 0.01, random_state=1))
    whole = unspeck.clean_images(frames, model=unspeck.RobustPCA())
    lower_limit(monkeypatch)
    unspeck.clean_files(tmp_path / "a.npy", tmp_path / "b.npy", unspeck.RobustPCA())
    assert whole.mask.any()
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), whole.data)


@pytest.mark.parametrize("wrap", [lambda frames: frames, MosaicSource], ids=["plain", "bayer"])
def test_a_sample_of_large_frames_is_the_same_sample(wrap, tmp_path, monkeypatch):
    FILES["strips.tif"][2](path := tmp_path / "a.tif", noise((2, 421, 201)))

    def sample():
        return sampling.sample_crops([wrap(open_image(path).sources[0])], np.random.default_rng(0), sampling.Budget())

    whole = sample()
    lower_limit(monkeypatch)
    np.testing.assert_array_equal(sample(), whole)


def test_the_report_of_a_frame_in_bands_is_that_of_the_frame_in_one(tmp_path, monkeypatch):
    np.save(path := tmp_path / "a.npy", noise((1700, 90, 5))[None])
    unspeck.clean_files(path, tmp_path / "out", Capper(), report=tmp_path / "whole.html")
    lower_limit(monkeypatch, 2**17)
    unspeck.clean_files(path, tmp_path / "out", Capper(), report=tmp_path / "cut.html", overwrite=True)
    page = (tmp_path / "cut.html").read_text()
    assert page.count("around row") == 4
    assert page == (tmp_path / "whole.html").read_text()


def test_a_trial_takes_one_band_of_a_large_frame(grey_model, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", TALL)
    lower_limit(monkeypatch)
    monkeypatch.setattr("unspeck.workflow.check.TRIAL_VALUES", 4000)
    trial = run_trial(grey_model, find_images(tmp_path).stacks, 0)
    assert trial.values < 0.6 * TALL.size
    assert trial.outcomes["unspeck"].recall > 0.9


@pytest.mark.parametrize("name", ["a.png", "a.npz"])
def test_a_full_temporary_folder_is_not_blamed_on_the_input(name, tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    lower_limit(monkeypatch)
    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    Image.fromarray(TALL).save(tmp_path / "a.png")
    np.savez_compressed(tmp_path / "a.npz", a=TALL)
    with pytest.raises(unspeck.OutputError, match=r"No space left.*TMPDIR"):
        open_image(tmp_path / name).sources[0].read(slice(0, 1), slice(0, 96))
