"""`clean_files`: results, refusals and failures."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image

from unspeck import InputError, OutputError, clean_files, clean_images
from unspeck.data import repair, source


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
    (tmp_path / "a.jpg").touch()
    for name, message in {"empty": "holds no readable", "absent": "does not exist", "a.jpg": "is not a PNG"}.items():
        with pytest.raises(InputError, match=f"{name} {message}"):
            clean_files(tmp_path / name, tmp_path / "out")
