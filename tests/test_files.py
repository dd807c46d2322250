"""`clean_files`: results, refusals and failures."""

import json
import os

import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from astropy.io import fits
from click.testing import CliRunner
from PIL import Image

from unspeck import InputError, OutputError, RobustPCA, clean_files, clean_images
from unspeck.cli.main import unspeck as command
from unspeck.data import repair, source
from unspeck.data.patches import Patch
from unspeck.io import find_images
from unspeck.io.chunked import ChunkedSource


def contents(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def read(path):
    return {".npy": np.load, ".png": lambda file: np.array(Image.open(file))}.get(path.suffix.lower(), tifffile.imread)(
        path
    )


@pytest.mark.parametrize("block", [2**21, 10_000], ids=["at once", "frame by frame"])
def test_files_get_what_arrays_get(folder, grey, grey_model, tmp_path, block, monkeypatch):
    for module in (source, repair):
        monkeypatch.setattr(module, "BLOCK_VALUES", block)
    (folder / "day 1 [é]").mkdir()
    tifffile.imwrite(folder / "day 1 [é]" / "stack.TIF", grey[1], photometric="minisblack")
    np.save(folder / "stack.npy", grey[1])
    (folder / "notes.txt").write_text("notes")
    (folder / "._a.png").write_text("a resource fork")
    before, expected = contents(folder), clean_images(grey[1], model=grey_model)

    summary = clean_files(folder, tmp_path / "out", grey_model, masks=tmp_path / "masks")
    assert contents(folder) == before
    assert (summary.failures, summary.skipped) == ({}, [folder / "notes.txt"])
    assert summary.total("replaced") == 3 * expected.mask.sum()
    names = {"a.png": 0, "b.png": 1, "c.png": 2, "stack.npy": ..., "day 1 [é]/stack.TIF": ...}
    assert set(contents(tmp_path / "out")) == set(contents(tmp_path / "masks")) == set(names)
    for name, part in names.items():
        np.testing.assert_array_equal(read(tmp_path / "out" / name), expected.data[part], strict=True)
        np.testing.assert_array_equal(read(tmp_path / "masks" / name) > 0, expected.mask[part])


def test_each_kind_of_picture_gets_its_own_model(folder, colour, grey, tmp_path, quick):
    rgba = np.dstack([colour[1][0], colour[1][0, ..., 0]])
    Image.fromarray(rgba).save(folder / "ab.png")
    tifffile.imwrite(folder / "deep.tif", grey[1][0] * np.uint16(200))
    np.save(folder / "void.npy", np.full((9, 9), np.nan))
    summary = clean_files(folder, tmp_path / "out", masks=tmp_path / "masks", **quick)
    assert set(summary.models) == {(1, "uint8"), (3, "uint8"), (1, "uint16")}
    assert "no finite" in summary.failures[folder / "void.npy"]
    assert [file.rate for file in summary.files] == pytest.approx([0.1] * 5, abs=0.02)
    np.testing.assert_array_equal(read(tmp_path / "out" / "ab.png")[..., 3], rgba[..., 3])


def test_a_file_gives_a_file(folder, grey_model, tmp_path):
    for output in ("one.png", "into"):
        clean_files(folder / "a.png", tmp_path / output, grey_model)
    assert (tmp_path / "one.png").read_bytes() == (tmp_path / "into" / "a.png").read_bytes()


@pytest.mark.parametrize("fitted", [True, False])
def test_bad_files_do_not_stop_the_rest(folder, grey, grey_model, tmp_path, fitted, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_VALUES", 10_000)
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes()[:900])
    (folder / "blank.tif").touch()
    tifffile.imwrite(late := folder / "bad at the end.tif", grey[1], photometric="minisblack", compression="zlib")
    late.write_bytes(late.read_bytes()[:-500] + bytes(500))
    model, options = (grey_model, {}) if fitted else (None, {"max_iter": 5})
    summary = clean_files(folder, tmp_path / "out", model, masks=tmp_path / "masks", **options)
    assert set(contents(tmp_path / "out")) == set(contents(tmp_path / "masks")) == {"a.png", "c.png"}
    assert {path.name for path in summary.failures} == {"b.png", "blank.tif", late.name}
    assert all(str(path) in reason for path, reason in summary.failures.items())


def test_a_model_that_does_not_fit_is_named_for_each_file(folder, colour_model, tmp_path):
    summary = clean_files(folder, tmp_path / "out", colour_model)
    assert summary.failures[folder / "c.png"].startswith(f"{folder / 'c.png'} is 1-channel uint8, but the model")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("given", "output", "options", "message"),
    [
        ("raw", "raw", {}, "is the input folder"),
        ("raw", "raw/clean", {}, "inside it"),
        ("raw", "alias", {}, "is the input folder"),
        ("raw", "out", {"masks": "raw"}, "is the input folder"),
        ("raw/a.png", "raw/a.png", {}, "one of the inputs"),
        ("raw/a.png", "raw", {}, "one of the inputs"),
        ("raw/a.png", "linked.png", {}, "one of the inputs"),
        ("raw", "out", {"report": "raw/b.png"}, "one of the inputs"),
        ("raw", "out", {"report": "raw/photo.jpg"}, "one of the inputs"),
        ("raw/a.png", 300 * "x" + ".png", {}, "too long"),
        ("raw", "out", {"masks": "out"}, "separate places"),
        ("raw", "out", {"report": "out"}, "a folder is needed"),
        ("raw", "linked.png", {}, "a folder is needed"),
        ("raw", "out", {"report": "raw"}, "is a folder"),
        ("raw/a.png", "a.tif", {}, r"End its name in \.png"),
    ],
)
def test_unsafe_places_are_refused_even_with_overwrite(folder, tmp_path, monkeypatch, given, output, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "alias").symlink_to(folder)
    (folder / "photo.jpg").write_text("precious")
    os.link(folder / "a.png", "linked.png")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=message):
        clean_files(given, output, overwrite=True, **options)
    assert contents(tmp_path) == before


def test_an_existing_output_is_replaced_only_on_request(folder, grey_model, tmp_path):
    (output := tmp_path / "out").mkdir()
    (output / "c.png").write_text("precious")
    with pytest.raises(OutputError, match=r"c\.png already exists.*--overwrite"):
        clean_files(folder, output, grey_model)
    assert contents(output) == {"c.png": b"precious"}
    clean_files(folder, output, grey_model, overwrite=True)
    assert read(output / "c.png").shape == (96, 120)


def test_nothing_to_clean_is_explained(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.psd").touch()
    for name, message in {"empty": "holds no readable", "absent": "does not exist", "a.psd": "is not a PNG"}.items():
        with pytest.raises(InputError, match=f"{name} {message}"):
            clean_files(tmp_path / name, tmp_path / "out")


def test_numbered_files_are_taken_in_counting_order(tmp_path):
    names = ["f1.npy", "f2.npy", "f10.npy"]
    for name in names:
        np.save(tmp_path / name, np.zeros((9, 9)))
    np.savez(tmp_path / "angles.npz", np.arange(9))
    found = find_images(tmp_path)
    assert ([file.path.name for file in found.files], found.skipped) == (names, [tmp_path / "angles.npz"])


def test_lossy_input_is_written_losslessly_under_a_name_of_its_own(folder, grey, grey_model, tmp_path):
    for name in ("a.JPG", "d.jpeg"):
        Image.fromarray(grey[1][0]).save(folder / name, quality=100)
    summary = clean_files(folder, tmp_path / "out", grey_model, masks=tmp_path / "masks")
    names = {"a.png", "b.png", "c.png", "a.JPG.png", "d.png"}
    assert set(contents(tmp_path / "out")) == set(contents(tmp_path / "masks")) == names
    assert "Wrote 2 lossy files losslessly, to keep good values: a.JPG.png, d.png" in summary.lines()
    good = read(tmp_path / "masks" / "d.png") == 0
    np.testing.assert_array_equal(read(tmp_path / "out" / "d.png")[good], np.array(Image.open(folder / "d.jpeg"))[good])
    with pytest.raises(OutputError, match=r"lossless.*End its name in \.png"):
        clean_files(folder / "d.jpeg", tmp_path / "d.jpeg", grey_model)


def test_a_repair_stays_within_what_the_file_can_hold(colour, colour_model, grey, grey_model, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    Image.fromarray(colour[1][0]).quantize(dither=Image.Dither.NONE).save(tmp_path / "palette.png")
    Image.fromarray(grey[1][0]).save(raw / "key.png", transparency=255)
    Image.fromarray(grey[1][0] > 99).save(raw / "bilevel.png")
    tifffile.imwrite(raw / "map.tif", grey[1][0], extratags=[(42113, "s", 0, "255", True)])
    clean_files(raw, out := tmp_path / "out", grey_model)
    np.testing.assert_array_equal(read(out / "bilevel.png"), grey[1][0] > 99)
    masked = clean_images(np.ma.masked_equal(grey[1][0], 255), model=grey_model).data
    for name in ("key.png", "map.tif"):
        np.testing.assert_array_equal(read(out / name), masked.filled(255))
    clean_files(tmp_path / "palette.png", out, colour_model, masks=tmp_path / "masks")
    changed = read(out / "palette.png") != read(tmp_path / "palette.png")
    assert changed.mean() > 0.03
    np.testing.assert_array_equal(read(tmp_path / "masks" / "palette.png").all(axis=-1), changed)


def test_a_repair_stays_under_the_files_greatest_value(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 100 ab")
    patch = Patch(np.array([1]), np.uint8([130]))
    assert find_images(tmp_path).files[0].sources[0].settle(patch, np.uint8([97, 98])).values == [100]


def test_the_command_takes_a_named_array_and_its_axes(grey, grey_model, model_file, tmp_path):
    given = np.moveaxis(grey[1], 0, -1)
    with h5py.File(path := tmp_path / "scan 10:30.h5", "w") as file:
        file["data"], file["day/other"] = given, given

    def run(verb, *arguments):
        return CliRunner().invoke(command, [verb, f"{path}:/day/other", "--axes", "YXT", *map(str, arguments)]).stdout

    assert "3  HDF5 /day/other, 96 rows x 120 columns, 1-channel uint8, axes YXT 96 x 120 x 3" in run("inspect")
    assert json.loads(run("inspect", "--json"))["kept"] == {str(path): ["/data"]}
    assert "Copied without cleaning: /data" in run("clean", "-o", tmp_path / "b.h5", "--model", model_file)
    with h5py.File(tmp_path / "b.h5") as new:
        np.testing.assert_array_equal(new["data"], given)
        np.testing.assert_array_equal(new["day/other"], np.moveaxis(grey_model.transform(grey[1]), 0, -1))


def test_a_zarr_store_is_one_file(folder, grey, grey_model, tmp_path, monkeypatch):
    zarr.open_group(store := folder / "z.zarr").create_array("data", data=grey[1], chunks=(2, 50, 50))
    before, out = contents(folder), tmp_path / "out"
    assert len(clean_files(folder, out, grey_model).files) == 4
    with pytest.raises(OutputError, match="already exists"):
        clean_files(store, out / "z.zarr", grey_model)
    (out / "z.zarr" / "stale").touch()
    clean_files(store, out / "z.zarr", grey_model, overwrite=True)
    np.testing.assert_array_equal(zarr.open(out / "z.zarr")["data"][:], grey_model.transform(grey[1]))
    assert sorted(os.listdir(out)) == ["a.png", "b.png", "c.png", "z.zarr"]
    assert "stale" not in os.listdir(out / "z.zarr")

    for given, output in (
        (store, store),
        (store, store / "new.zarr"),
        (store / "data", store),
        (store, store / "data"),
    ):
        with pytest.raises(OutputError, match="never changed"):
            clean_files(given, output, grey_model, overwrite=True)
    assert contents(folder) == before

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ChunkedSource, "fill", interrupt)
    with pytest.raises(KeyboardInterrupt):
        clean_files(store, tmp_path / "half" / "z.zarr", grey_model)
    assert os.listdir(tmp_path / "half") == []


def save_with_blanks(path, values, blank):
    """Write a file whose metadata names the `blank` value, and return its reader."""
    if path.suffix == ".tif":
        tifffile.imwrite(path, values, extratags=[(42113, "s", 0, f"{blank:.15g}", True)])
        return tifffile.imread
    if path.suffix == ".fits":
        fits.writeto(path, values, fits.Header({"BLANK": blank}))
        return lambda file: fits.getdata(file, do_not_scale_image_data=True)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values).attrs["_FillValue"] = blank
        return lambda file: h5py.File(file)["data"][:]
    options = {"zarr_format": int(path.stem), "consolidated": False, "encoding": {"data": {"_FillValue": blank}}}
    xarray.Dataset({"data": (("y", "x"), values)}).to_zarr(path, **options)
    return lambda file: zarr.open(file)["data"][:]


@pytest.mark.parametrize(
    ("name", "dtype", "blank"),
    [
        ("a.tif", "float32", float(np.finfo("float32").min)),
        ("a.tif", "uint16", 65535),
        ("a.fits", "int64", -(2**63)),
        ("a.h5", "float32", -999.9),
        ("2.zarr", "int16", -999),
        ("3.zarr", "float32", -999.0),
    ],
)
def test_values_among_blanks_are_not_taken_for_specks(name, dtype, blank, tmp_path):
    rng = np.random.default_rng(0)
    values, hits = rng.normal(100, 3, (48, 64)).astype(dtype), rng.random((48, 64)) < 0.02
    blanks = rng.random(values.shape) < np.where(np.arange(64) < 32, 0.01, 0.95)
    values[hits], values[blanks] = 900, blank
    reader = save_with_blanks(tmp_path / name, values, blank)
    clean_files(tmp_path / name, tmp_path / f"clean-{name}", max_iter=20, width=8, fill_missing=True)
    cleaned = reader(tmp_path / f"clean-{name}")
    np.testing.assert_array_equal(cleaned[blanks], values[blanks])
    assert 50 < cleaned[~blanks].min() <= cleaned[~blanks].max() < 1000
    assert np.mean(cleaned[:, :30][(hits & ~blanks)[:, :30]] < 150) > 0.8


def test_one_odd_picture_fails_alone_and_a_bilevel_one_needs_no_model(grey, folder, tmp_path):
    model = RobustPCA().fit(grey[1])
    Image.fromarray(grey[1][0, :20, :20] > 99).save(folder / "bits.png")
    Image.fromarray(grey[1][0, :20, :20]).save(folder / "0.png")
    summary = clean_files(folder, tmp_path / "out", model)
    assert list(summary.failures) == [folder / "0.png"]
    assert sorted(contents(tmp_path / "out")) == ["a.png", "b.png", "bits.png", "c.png"]
    np.testing.assert_array_equal(read(tmp_path / "out" / "bits.png"), grey[1][0, :20, :20] > 99)

    failures = clean_files(folder, tmp_path / "again", RobustPCA()).failures
    assert f"{folder / '0.png'} has frames of 20 x 20" in failures[folder / "b.png"]
    assert not clean_files(folder / "bits.png", tmp_path / "bits.png", report=tmp_path / "r.html").models
