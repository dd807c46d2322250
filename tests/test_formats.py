"""Each writer gives back what its reader took, as an independent reader sees it."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from pictures import frames_of, masks_of, noise, rewrite
from PIL import Image, ImageCms, PngImagePlugin

from unspeck import InputError
from unspeck.io import open_image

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
@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.bmp", "a.pgm", "a.webp", "a.npy", "a.npz", "raw.tif", "zlib.tif", "imagej.tif"]
)
def test_a_truncated_file_is_never_read_as_a_shorter_one(name, kept, tmp_path):
    path, stack = tmp_path / name, noise((6, 20, 20))
    if name in ("a.npy", "a.npz"):
        (np.save if name == "a.npy" else np.savez)(path, stack)
    elif name.startswith("a."):
        Image.fromarray(noise((60, 60), "uint8")).save(path)
    else:
        tifffile.imwrite(
            path, stack, compression="zlib" if "zlib" in name else None, imagej="imagej" in name, metadata=None
        )
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: it is damaged, cut short"):
        list(frames_of(open_image(path)))


def test_what_cannot_be_kept_is_refused(tmp_path):
    picture = Image.fromarray(noise((9, 11), "uint8"))
    for suffix in ("png", "webp"):
        picture.save(tmp_path / f"animation.{suffix}", save_all=True, append_images=[picture.rotate(90)])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as writer:
        writer.write(noise((32, 32)), subifds=1)
        writer.write(noise((16, 16)), subfiletype=1)
    np.save(tmp_path / "object.npy", np.array([[print]]), allow_pickle=True)
    (tmp_path / "more than one.pgm").write_bytes(b"P5 1 1 255 a" * 2)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=rf"{path.name}.* {path.stem}"):
            list(frames_of(open_image(path)))


def test_a_header_that_claims_too_much_is_refused_on_opening(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**6, 10**6, 8, 0, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    (tmp_path / "a.pgm").write_bytes(b"P5 1000000 1000000 255 ")
    Image.new("L", (9, 9)).save(bitmap := tmp_path / "a.bmp")
    bitmap.write_bytes(bitmap.read_bytes().replace(struct.pack("<II", 9, 9), struct.pack("<II", 10**6, 10**6)))
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "u1", "fortran_order": False, "shape": (10**9, 9, 9)})
    tifffile.imwrite(tmp_path / "a.tif", noise((9, 9)), description=f"ImageJ=1\nimages={10**12}\n", metadata=None)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"over the limit|more than it holds|should hold"):
            open_image(path)


HYPERSTACKS = {"ome": ("CZYX", "TCZYX", "ZCYX"), "imagej": ("TZCYX",), "shaped": ("CTYX", "ZYXC")}


@pytest.mark.parametrize(("flavour", "axes"), [(key, axes) for key, orders in HYPERSTACKS.items() for axes in orders])
def test_a_hyperstacks_channels_are_channels(flavour, axes, tmp_path):
    values = noise([{"T": 3, "Z": 5, "C": 2, "Y": 9, "X": 11}[letter] for letter in axes])
    options = {flavour: True, "photometric": "minisblack", "metadata": {"axes": axes}}
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options)
    (source,) = open_image(path).sources
    expected = np.moveaxis(values, axes.index("C"), -1).reshape(-1, 9, 11, 2)
    assert (source.layout.axes, source.alpha) == (axes, 0)
    np.testing.assert_array_equal(source.read(slice(2, None)), expected[2:])
    np.testing.assert_array_equal(tifffile.imread(rewrite(path)), values + 1)
    np.testing.assert_array_equal(tifffile.imread(mask := masks_of(path)), values % 2 * 255)
    assert open_image(mask).sources[0].shape == source.shape


def write_ome(path, planes, elsewhere=""):
    """Two channels at two times, with a page for each of `planes`."""
    data = "".join(f'<TiffData IFD="{page}" FirstC="{c}" FirstT="{t}"/>' for page, (c, t) in enumerate(planes))
    sizes = 'DimensionOrder="XYCZT" SizeX="11" SizeY="9" SizeZ="1" SizeC="2" SizeT="2"'
    description = f'<OME UUID="here"><Image><Pixels {sizes}>{data}{elsewhere}</Pixels></Image></OME>'
    values = noise((len(planes), 9, 11))
    tifffile.imwrite(path, values, photometric="minisblack", description=description, metadata=None)
    return values


def test_ome_planes_are_placed_by_their_own_entries(tmp_path):
    write_ome(path := tmp_path / "a.tif", [(0, 0), (0, 1), (1, 0), (1, 1)])
    assert open_image(path).sources[0].layout.axes == "CTYX"
    elsewhere = '<TiffData FirstC="1" PlaneCount="2"><UUID FileName="b.tif">there</UUID></TiffData>'
    write_ome(tmp_path / "b.tif", [(1, 0), (1, 1)])
    values = write_ome(path, [(0, 0), (0, 1)], elsewhere)
    np.testing.assert_array_equal(open_image(path).sources[0].read(slice(None)), values[..., None])
    write_ome(path, [(0, 0), (1, 0), (0, 1)])
    with pytest.raises(InputError, match="--axes IYX"):
        open_image(path)
    assert len(open_image(path, "IYX").sources[0]) == 3


@pytest.mark.parametrize(("axes", "frames"), [("zyx", (3, 9, 11, 1)), ("CYX", (1, 9, 11, 3)), ("YXT", (11, 3, 9, 1))])
@pytest.mark.parametrize("name", ["a.npy", "grey.tif", "rgb.tif"])
def test_axes_override_the_files_own(name, axes, frames, tmp_path):
    values, path = noise((3, 9, 11)), tmp_path / name
    colour = {"photometric": "rgb", "planarconfig": "separate"} if name == "rgb.tif" else {"photometric": "minisblack"}
    np.save(path, values) if name == "a.npy" else tifffile.imwrite(path, values, **colour)
    read = np.load if name == "a.npy" else tifffile.imread
    assert open_image(path, axes).sources[0].shape == frames
    np.testing.assert_array_equal(read(rewrite(path, axes)), values + 1)
    np.testing.assert_array_equal(read(masks_of(path, axes)) > 0, values % 2)


@pytest.mark.parametrize(("axes", "message"), [("TZYX", r"\(3, 9, 11\).*Give 3 letters"), ("TZX", "one Y and one X")])
def test_wrong_axes_are_explained(axes, message, tmp_path):
    np.save(path := tmp_path / "a.npy", noise((3, 9, 11)))
    with pytest.raises(InputError, match=message):
        open_image(path, axes)


def test_like_pages_written_one_by_one_make_one_stack_and_a_thumbnail_is_copied(tmp_path):
    values = noise((3, 9, 11))
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(values[0, :4, :5], subfiletype=1)
        for page in values:
            writer.write(page)
    file = open_image(path)
    assert ([source.shape for source in file.sources], file.kept) == ([(3, 9, 11, 1)], ["page 0 (a preview)"])
    copy = rewrite(path)
    np.testing.assert_array_equal(tifffile.imread(copy, key=0), values[0, :4, :5])
    np.testing.assert_array_equal(tifffile.imread(copy, key=[1, 2, 3]), values + 1)


def camera_exif():
    exif = Image.Exif()
    exif[274], exif[271] = 6, "Maker"
    exif[34665], exif[34853] = {36867: "2020:01:02 03:04:05", 33434: 0.125}, {1: "N", 2: (52.0, 30.0, 1.5)}
    return exif.tobytes()


def metadata_of(image):
    exif = image.getexif()
    return [exif[274], exif[271], exif.get_ifd(34665), exif.get_ifd(34853), image.info["icc_profile"]]


@pytest.mark.parametrize(
    ("name", "mode", "written"),
    [
        *(("a.jpg", mode, "PNG") for mode in ("L", "RGB")),
        ("a.jpg", "CMYK", "TIFF"),
        ("a.tif", "RGB", "TIFF"),
        ("a.png", "RGB", "PNG"),
        *(("a.webp", mode, "WEBP") for mode in ("RGB", "RGBA")),
    ],
)
def test_photographs_keep_exif_orientation_and_profile_and_lose_nothing(name, mode, written, tmp_path):
    values = noise((16, 16, len(mode)), "uint8") // 2 + 50
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = Image.frombytes(mode, (16, 16), values.tobytes())
    picture.save(path := tmp_path / name, exif=camera_exif(), icc_profile=profile)
    assert open_image(path).lossy == name.endswith(("jpg", "webp"))
    with Image.open(path) as old, Image.open(copy := rewrite(path)) as new:
        assert (new.format, new.mode, metadata_of(new)) == (written, mode, metadata_of(old))
        assert metadata_of(new)[3][1] == "N"
        stored = tifffile.imread(path) if name == "a.tif" else np.asarray(old)  # Pillow would turn a TIFF upright
    np.testing.assert_array_equal((tifffile if written == "TIFF" else imagecodecs).imread(copy), stored + 1)


def test_jpeg_comments_and_xmp_reach_the_png(tmp_path):
    Image.new("L", (9, 9)).save(path := tmp_path / "a.jpg", comment="a note", xmp="<é/>".encode(), dpi=(300, 300))
    with Image.open(rewrite(path)) as new:
        assert (new.info["Comment"], new.info["xmp"]) == ("a note", "<é/>".encode())
        assert new.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_webp_keeps_the_colours_of_transparent_pixels(tmp_path):
    values = noise((9, 11, 4), "uint8")
    values[:4, :, 3] = 255  # one more makes it transparent
    Image.fromarray(values).save(path := tmp_path / "a.webp", lossless=True)
    assert not open_image(path).lossy
    np.testing.assert_array_equal(imagecodecs.imread(rewrite(path)), values + 1)


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3)])
def test_bmp_keeps_values_and_resolution(shape, tmp_path):
    Image.fromarray(values := noise(shape, "uint8")).save(path := tmp_path / "a.bmp", dpi=(254, 127))
    np.testing.assert_array_equal(imagecodecs.imread(copy := rewrite(path)), values + 1)
    assert copy.read_bytes()[:54] == path.read_bytes()[:54]


@pytest.mark.parametrize(("kind", "shape"), [(2, (9, 11)), (3, (9, 11, 3)), (5, (9, 11)), (6, (9, 11, 3))])
@pytest.mark.parametrize(("ceiling", "dtype"), [(251, "u1"), (40_000, ">u2")])
def test_pgm_and_ppm_keep_their_header_and_every_bit(kind, shape, ceiling, dtype, tmp_path):
    values, header = noise(shape, dtype), f"P{kind}\n# 1 note\n11 9\n{ceiling}\n".encode()

    def content(values):
        return values.astype(dtype).tobytes() if kind > 3 else " ".join(map(str, values.flat)).encode()

    (path := tmp_path / "a.pnm").write_bytes(header + content(values))
    np.testing.assert_array_equal(next(frames_of(open_image(path))).squeeze(), values)
    new, expected = rewrite(path).read_bytes(), header + content(values + 1)
    assert new == expected if kind > 3 else new.split() == expected.split()


@pytest.mark.parametrize(("name", "bits"), [("a.png", 2), ("a.png", 4), ("a.png", 8), ("a.tif", 8), ("a.bmp", 8)])
def test_a_palette_is_read_as_colours_and_kept(name, bits, tmp_path):
    colours, numbers = np.uint8([[200, 0, 0], [0, 9, 200], [200, 0, 0], [9, 99, 9]]), noise((9, 11), "uint8") % 4
    picture = Image.frombytes("P", (11, 9), numbers.tobytes())
    picture.putpalette(colours.tobytes())
    picture.save(path := tmp_path / name, bits=bits)
    np.testing.assert_array_equal(next(frames_of(open_image(path))), colours[numbers])
    numbers[0] = 3
    with Image.open(path) as old, Image.open(rewrite(path, change=lambda _: colours[numbers])) as new:
        assert (new.mode, new.getpalette()) == ("P", old.getpalette())
        np.testing.assert_array_equal(new, numbers)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "fax.tif", "a.bmp", "a.npy"])
def test_one_bit_a_value_reads_as_0_and_1(name, tmp_path):
    values, path = noise((9, 11)) % 2 == 1, tmp_path / name
    options = {"compression": "group4"} if name == "fax.tif" else {}
    np.save(path, values) if name == "a.npy" else Image.fromarray(values).save(path, **options)
    np.testing.assert_array_equal(next(frames_of(open_image(path)))[..., 0], values.astype("u1"), strict=True)
    copy = rewrite(path, change=lambda frame: 1 - frame)
    np.testing.assert_array_equal(
        np.load(copy) if name == "a.npy" else np.array(Image.open(copy)), ~values, strict=True
    )


def test_packed_tiff_keeps_its_depth(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", values := noise((9, 11)) % 4000, bitspersample=12)
    assert open_image(path).sources[0].ceiling == 4095
    with Image.open(rewrite(path)) as new:
        assert new.tag_v2[258] == (12,)
        np.testing.assert_array_equal(new, values + 1)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
@pytest.mark.parametrize("shape", [(12, 9, 11), (2, 9, 11, 3)])
def test_a_plain_stack_that_tifffile_called_channels_is_frames(shape, flavour, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(shape, "uint8"), **{flavour: True})
    assert len(open_image(path).sources[0]) == shape[0]


def test_a_jpegs_further_pictures_are_named_as_left_out(tmp_path):
    picture = Image.new("RGB", (9, 9))
    picture.save(path := tmp_path / "a.jpg", "MPO", save_all=True, append_images=[picture])
    assert open_image(path).dropped == ["further pictures within a JPEG file"]
