"""Other people's files go through `unspeck clean`, and are compared by readers that it does not use for them."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from click.testing import CliRunner
from PIL import Image

from unspeck.cli.main import unspeck

DATA = Path(__file__).parents[2] / "shared" / "data"
pytestmark = pytest.mark.skipif(not (DATA / "formats").is_dir(), reason=f"the sample files are not in {DATA}")
BRIEF = ["--set", "max_iter=5", "--set", "width=8", "--set", "depth=1", "--sensitivity", "0.9"]
# How values are encoded and where they lie, as against what they are.
ENCODING = {259, 266, 273, 278, 279, 284, 317, 324, 325, 339, 347}


def clean(path, folder):
    arguments = ["clean", str(path), "-o", str(folder / "out"), "--masks", str(folder / "masks"), *BRIEF]
    result = CliRunner().invoke(unspeck, arguments)
    assert result.exit_code == 0, result.output
    assert "replaced 0 of" not in result.output
    return folder / "out", folder / "masks"


@pytest.fixture(scope="module")
def cleaned(tmp_path_factory):
    return clean(DATA / "formats", tmp_path_factory.mktemp("formats"))


def assert_only_flagged_differ(old, new, mask):
    assert (new.shape, new.dtype) == (old.shape, old.dtype)
    flagged = np.zeros(old.shape, bool)
    if mask.ndim > old.ndim:  # a palette's colours
        flagged[...] = mask.any(axis=-1)
    elif mask.shape == old.shape:
        flagged[...] = mask
    else:  # alpha, which has no mask
        flagged[..., :-1] = np.atleast_3d(mask)
    assert new[~flagged].tobytes() == old[~flagged].tobytes()


def png_metadata(path):
    """Every chunk but the pixels, less the header's flag for interlacing."""
    content, start, found = path.read_bytes(), 8, []
    while start < len(content):
        length, name = struct.unpack_from(">I4s", content, start)
        found += [(name, content[start + 8 : start + 8 + length - (name == b"IHDR")])] * (name != b"IDAT")
        start += length + 12
    return found


def read_png(path):
    """Pillow sees only the upper byte of 16-bit colour, so FFmpeg reads that."""
    if not path.name.endswith(("2c16.png", "4a16.png", "6a16.png")):
        return np.array(Image.open(path))
    with av.open(path) as container:
        frame = next(container.decode(video=0))
    rows = np.frombuffer(frame.planes[0], ">u2").reshape(frame.height, -1)
    return rows[:, : frame.width * len(frame.format.components)].reshape(frame.height, frame.width, -1)[
        ..., : 3 if "2c" in path.name else 4
    ]


def samples(folder):
    return sorted(path.relative_to(DATA / "formats").as_posix() for path in (DATA / "formats" / folder).glob("*"))


@pytest.mark.parametrize("name", samples("png"))
def test_png(name, cleaned):
    paths, mask = (DATA / "formats" / name, cleaned[0] / name), np.array(Image.open(cleaned[1] / name))
    assert png_metadata(paths[1]) == png_metadata(paths[0])
    assert_only_flagged_differ(*map(read_png, paths), mask)


def tags_of(page):
    tags = {tag.code: tag.value for tag in page.aspage().tags if tag.code not in ENCODING}
    return tags | {code: Fraction(*tags[code]) for code in (282, 283) if code in tags}


@pytest.mark.parametrize("name", samples("tiff"))
def test_tiff(name, cleaned):
    paths = DATA / "formats" / name, cleaned[0] / name
    with (
        tifffile.TiffFile(paths[0]) as old,
        tifffile.TiffFile(paths[1]) as new,
        tifffile.TiffFile(cleaned[1] / name) as mask,
    ):
        assert [(series.axes, series.shape) for series in new.series] == [
            (series.axes, series.shape) for series in old.series
        ]
        for number, (before, after, flags) in enumerate(zip(old.pages, new.pages, mask.pages, strict=True)):
            tags = tags_of(before), tags_of(after)
            np.testing.assert_equal({code: tags[1].get(code) for code in tags[0]}, tags[0])
            assert_only_flagged_differ(before.asarray(), after.asarray(), flags.asarray())
            if before.keyframe.bitspersample != 12:  # which libtiff does not unpack
                pages = [imagecodecs.tiff_decode(path.read_bytes(), index=number) for path in paths]
                assert_only_flagged_differ(*pages, flags.asarray())


def test_jpeg(cleaned):
    path, output = DATA / "formats/jpeg/Landscape_6.jpg", cleaned[0] / "jpeg/Landscape_6.png"
    mask = np.array(Image.open(cleaned[1] / "jpeg/Landscape_6.png"))
    assert_only_flagged_differ(imagecodecs.imread(path), imagecodecs.imread(output), mask)
    with Image.open(path) as old, Image.open(output) as new:
        assert (new.info["exif"], new.getexif()[274]) == (old.info["exif"], 6)


def test_fits(tmp_path):
    out, masks = clean(path := DATA / "gmos.fits", tmp_path)
    with fits.open(path) as old, fits.open(out / path.name) as new:
        assert "unspeck" in new["SCI"].header["HISTORY"][0]
        del new["SCI"].header["HISTORY"]
        assert [unit.header.tostring() for unit in new] == [unit.header.tostring() for unit in old]
        assert [unit.data.tobytes() for unit in new[2:]] == [unit.data.tobytes() for unit in old[2:]]
    assert_only_flagged_differ(*(fits.getdata(folder / path.name, "SCI") for folder in (DATA, out, masks)))


def test_hdf5(tmp_path):
    out, masks = clean(path := DATA / "tomopy_tooth.h5", tmp_path)
    with h5py.File(path) as old, h5py.File(out / path.name) as new, h5py.File(masks / path.name) as mask:
        names, new_names = [], []
        old.visit(names.append)
        new.visit(new_names.append)
        assert new_names == names
        for name in names:
            assert dict(new[name].attrs) == dict(old[name].attrs)
            if name == "exchange/data":
                assert_only_flagged_differ(old[name][()], new[name][()], mask[name][()])
            elif isinstance(old[name], h5py.Dataset):
                np.testing.assert_array_equal(new[name][()], old[name][()], strict=True)
