"""Each writer gives back what its reader took, as an independent reader sees it."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from unspeck import InputError
from unspeck.io import open_image


def noise(shape, dtype="uint16"):
    return (np.random.default_rng(0).random(shape) * (250 if np.dtype(dtype).itemsize == 1 else 30_000)).astype(dtype)


def frames_of(file):
    return (
        frame
        for source in file.sources
        for index in range(len(source))
        for frame in source.read(slice(index, index + 1))
    )


def rewrite(path):
    """Pass a file through its reader and writer, adding one to every value."""
    file, copy = open_image(path), path.with_stem("copy")
    with copy.open("wb") as stream:
        file.write(stream, (frame + 1 for frame in frames_of(file)))
    return copy


TIFFS = {
    "one page": ((9, 11), "uint16", {"description": "Größe".encode(), "resolution": (40.5, 3), "resolutionunit": 3}),
    "three grey frames": ((3, 9, 11), "float32", {"photometric": "minisblack"}),
    "compressed": ((5, 9, 11), "int16", {"compression": "zlib", "predictor": True}),
    "16-bit colour": ((2, 9, 11, 3), "uint16", {"photometric": "rgb", "compression": "lzw"}),
    "planar": ((2, 3, 9, 11), "uint8", {"photometric": "rgb", "planarconfig": "separate"}),
    "alpha": ((9, 11, 4), "uint8", {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "bands": ((9, 11, 6), "float32", {"photometric": "minisblack", "planarconfig": "contig"}),
    "tiled": ((40, 50), "uint16", {"tile": (16, 16)}),
    "big-endian BigTIFF": ((5, 9, 11), "uint16", {"bigtiff": True, "byteorder": ">"}),
    "one column": ((5, 9, 1), "uint16", {"photometric": "minisblack"}),
    "ImageJ": ((2, 5, 2, 9, 11), "uint16", {"imagej": True, "metadata": {"axes": "TZCYX", "Info": "Zoë"}}),
    "ImageJ with one header": ((5, 9, 11), "uint16", {"imagej": True, "truncate": True}),
    "OME": ((2, 5, 9, 11), "uint16", {"ome": True, "metadata": {"axes": "CZYX", "PhysicalSizeX": 0.3}}),
    "big-endian page": ((9, 11), "uint16", {"byteorder": ">", "imagej": True}),
    "big-endian compressed": ((5, 9, 11), "float32", {"byteorder": ">", "compression": "zlib"}),
    "fractions": ((9, 11), "uint8", {"extratags": [(318, 5, 2, (3, 10, 4, 10), True), (65001, 10, 1, (-1, 3), True)]}),
    "two descriptions": ((2, 5, 9, 11), "uint16", {"description": "my notes"}),
    "a tag on every page": ((5, 9, 11), "uint16", {"extratags": [(315, "s", 0, "Ada", False)]}),
    "private tag": ((9, 11), "uint8", {"extratags": [(65000, "d", 1, 2.5, True)], "byteorder": ">"}),
}


@pytest.mark.parametrize("case", TIFFS)
def test_tiff_keeps_values_axes_and_tags(case, tmp_path):
    shape, dtype, options = TIFFS[case]
    tifffile.imwrite(path := tmp_path / "a.tif", noise(shape, dtype), **options)
    with tifffile.TiffFile(path) as old, tifffile.TiffFile(rewrite(path)) as new:
        np.testing.assert_array_equal(new.asarray(), old.asarray() + 1, strict=True)
        for name in ("byteorder", "is_bigtiff", "ome_metadata", "imagej_metadata"):
            assert getattr(new, name) == getattr(old, name)
        assert new.series[0].axes == old.series[0].axes
        assert (new.series[0].dataoffset is None) == (old.series[0].dataoffset is None)
        assert [tags_of(page) for page in new.pages] == [tags_of(page) for page in old.pages]


def tags_of(page):
    placement = ("Strip", "TileOffsets", "TileByte", "RowsPer")
    return [(tag.code, tag.value) for tag in page.aspage().tags if not tag.name.startswith(placement)]


def test_tiff_with_a_resolution_of_zero_over_zero(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise((9, 11)))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[282].overwrite((0, 0))
    np.testing.assert_array_equal(tifffile.imread(rewrite(path)), noise((9, 11)) + 1)


def test_tiff_pages_written_one_by_one_all_come_through(tmp_path):
    pages = [noise((9, 11)), noise((5, 6, 3), "uint8"), noise((9, 11)) // 2]
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        for number, page in enumerate(pages):
            writer.write(page, description=f"page {number}", metadata=None)
    with Image.open(rewrite(path)) as copy:
        for number, page in enumerate(pages):
            copy.seek(number)
            np.testing.assert_array_equal(copy, page + 1)
            assert copy.tag_v2[270] == f"page {number}"


def test_lossy_tiff_is_written_losslessly(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise((32, 32, 3), "uint8") // 2, compression="jpeg")
    np.testing.assert_array_equal(Image.open(rewrite(path)), tifffile.imread(path) + 1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_bit(dtype, channels, tmp_path):
    values = noise((9, 11, channels), dtype).squeeze()
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    assert open_image(path).sources[0].alpha == (channels in (2, 4))
    np.testing.assert_array_equal(imagecodecs.imread(rewrite(path)), values + 1, strict=True)


def test_png_keeps_its_metadata(tmp_path):
    info, values = PngImagePlugin.PngInfo(), noise((9, 11, 3), "uint8")
    info.add_itxt("Author", "Zoë")
    Image.fromarray(values).save(path := tmp_path / "a.png", pnginfo=info, dpi=(300, 200), transparency=(1, 2, 3))
    with Image.open(path) as old, Image.open(rewrite(path)) as new:
        assert (new.mode, new.info) == (old.mode, old.info)
        np.testing.assert_array_equal(new, values + 1)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3), (2, 9, 11), (2, 9, 11, 6), (2, 3, 5, 9, 11)])
def test_npy_keeps_shape_and_dtype(shape, order, tmp_path):
    values = np.asarray(noise(shape, ">f4"), order=order)
    np.save(path := tmp_path / "a.npy", values)
    np.testing.assert_array_equal(np.load(rewrite(path)), (values + 1).astype(">f4"), strict=True)


@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ["a.png", "a.npy", "raw.tif", "zlib.tif", "imagej.tif"])
def test_a_truncated_file_is_never_read_as_a_shorter_one(name, kept, tmp_path):
    path, stack = tmp_path / name, noise((6, 20, 20))
    if name == "a.png":
        Image.fromarray(stack[0]).save(path)
    elif name == "a.npy":
        np.save(path, stack)
    else:
        tifffile.imwrite(
            path, stack, compression="zlib" if "zlib" in name else None, imagej="imagej" in name, metadata=None
        )
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: it is damaged, cut short"):
        list(frames_of(open_image(path)))


def test_what_cannot_be_kept_is_refused(tmp_path):
    picture = Image.fromarray(noise((9, 11), "uint8"))
    for suffix in ("png", "tif"):
        picture.convert("P").save(tmp_path / f"palette.{suffix}")
    picture.save(tmp_path / "animation.png", save_all=True, append_images=[picture.rotate(90)])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as writer:
        writer.write(noise((32, 32)), subifds=1)
        writer.write(noise((16, 16)), subfiletype=1)
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**6, 10**6, 8, 0, 0, 0, 0)
    (tmp_path / "limit.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)))
    np.save(tmp_path / "objects.npy", np.array([[print]]), allow_pickle=True)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=rf"{path.name}.* {path.stem}"):
            list(frames_of(open_image(path)))
