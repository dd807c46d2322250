"""NPZ, FITS, HDF5, zarr and video: the right parts change, and everything else survives."""

import gzip
from fractions import Fraction

import av
import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from astropy.io import fits
from astropy.wcs import WCS
from pictures import frames_of, masks_of, noise, rewrite

from unspeck import InputError
from unspeck.io import open_image, stored

STACK = noise((5, 9, 11))


def parts_of(path):
    return [source.part for source in open_image(path).sources]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_keeps_its_other_arrays(save, tmp_path):
    arrays = {"mask": STACK, "x": np.asfortranarray(STACK), "y": np.arange(5), "notes": np.array({"a": 1})}
    save(path := tmp_path / "a.npz", **arrays)
    assert open_image(path).kept == ["mask"]
    with np.load(rewrite(path), allow_pickle=True) as new, np.load(masks_of(path)) as mask:
        assert list(new) == list(arrays)
        for name, values in (arrays | {"x": STACK + 1}).items():
            np.testing.assert_array_equal(new[name], values, strict=True)
        np.testing.assert_array_equal(mask["x"], STACK % 2 == 1, strict=True)


@pytest.mark.parametrize(
    ("names", "wanted", "expected"),
    [
        ("background data", "", "data"),
        ("variance signal", "", "signal"),
        ("frame1 frame2 dark1", "", "frame1 frame2"),
        ("a b c", ":c,a", "a c"),
        ("a[1] a1 b", ":/b*", "b"),
        ("a b", ":*", "a b"),
    ],
)
def test_which_arrays_are_taken(names, wanted, expected, tmp_path):
    np.savez(path := tmp_path / "a.npz", **dict.fromkeys(names.split(), STACK))
    assert parts_of(f"{path}{wanted}") == expected.split()


def test_a_wrong_name_lists_the_right_ones(tmp_path):
    np.savez(path := tmp_path / "a.npz", left=STACK, right=STACK, angles=np.arange(5))
    with pytest.raises(InputError, match=r"no pictures named angles\. Name one of: left, right$"):
        open_image(f"{path}:angles")


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr("unspeck.data.extras.find_spec", lambda name: None)
    (path := tmp_path / "a.h5").touch()
    monkeypatch.setattr("sys.executable", "/my env/python")
    with pytest.raises(InputError, match=r"'/my env/python' -m pip install 'unspeck\[hdf5\]'"):
        open_image(path)


def cards_of(header):
    return [(card.keyword, card.value) for card in header.cards if card.keyword not in ("CHECKSUM", "DATASUM")]


@pytest.mark.filterwarnings("error")  # which is how astropy reports a wrong checksum
@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "u4", "u8", "f4", "f8"])
def test_fits_keeps_headers_wcs_and_other_extensions(dtype, name, tmp_path):
    values, wcs = (STACK % 100).astype(dtype), WCS(naxis=3)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN", "FREQ"], [10.5, -3.25, 1e9]
    images = [fits.ImageHDU(values.copy(), wcs.to_header(), name) for name in ("VAR", "SCI", "DQ", "SCI")]
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2])])
    fits.HDUList([fits.PrimaryHDU(), *images, table]).writeto(path := tmp_path / name, checksum=True)
    assert open_image(path).sources[0].kind.dtype == np.dtype(dtype).name
    with fits.open(path) as old, fits.open(rewrite(path), checksum=True) as new, fits.open(masks_of(path)) as mask:
        for before, after in zip(old, new, strict=True):
            added = cards_of(after.header)[len(cards_of(before.header)) :]
            assert cards_of(after.header) == cards_of(before.header) + added
            assert [key for key, _ in added] == ["HISTORY"] * (before.name == "SCI")
            np.testing.assert_array_equal(after.data, values + 1 if added else before.data)
        assert WCS(new[2].header).wcs.compare(WCS(old[2].header).wcs)
        np.testing.assert_array_equal(mask[2].data, values % 2)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_scaled_fits_is_read_in_its_units_and_stored_as_it_was(kind, tmp_path):
    raw = STACK.astype("i2")
    raw[0, 0, 0] = -99
    unit = kind(raw.copy())
    unit.header.update(BSCALE=0.1, BZERO=1e6, BLANK=-99)
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(path := tmp_path / "a.fits")
    read = open_image(path).sources[0].read(slice(None))[..., 0]
    np.testing.assert_array_equal(read, np.where(raw == -99, np.nan, raw * 0.1 + 1e6))
    with fits.open(rewrite(path), do_not_scale_image_data=True) as new:
        assert [new[1].header[key] for key in ("BITPIX", "BSCALE", "BZERO", "BLANK")] == [16, 0.1, 1e6, -99]
        np.testing.assert_array_equal(new[1].data, np.where(raw == -99, raw, raw + 10))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_compressed_fits_is_not_quantised_again(dtype, tmp_path):
    unit = fits.CompImageHDU(noise((40, 50), dtype), fits.Header({"OBJECT": "M31"}), "SCI")
    fits.HDUList([fits.PrimaryHDU(), unit, fits.ImageHDU(STACK, name="ERR")]).writeto(path := tmp_path / "a.fits.fz")
    assert open_image(path).lossy == (dtype == "f4")
    with fits.open(path) as old, fits.open(rewrite(path), checksum=True) as new:
        assert (type(new[1]), new[1].name, new[1].header["OBJECT"]) == (fits.CompImageHDU, "SCI", "M31")
        assert "unspeck" in new[1].header["HISTORY"][0]
        np.testing.assert_array_equal(new[1].data, old[1].data + 1, strict=True)
        np.testing.assert_array_equal(new[2].data, STACK)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("size", [100, 3000, 6000, 9000])
def test_truncated_fits_is_refused(size, zipped, tmp_path):
    fits.HDUList([fits.PrimaryHDU(STACK), fits.ImageHDU(STACK)]).writeto(path := tmp_path / "a.fits")
    path.write_bytes((gzip.compress if zipped else bytes)(path.read_bytes()[:size]))
    with pytest.raises(InputError, match="cut short"):
        open_image(path)


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 4, 4), "compression": "gzip", "shuffle": True}])
def test_hdf5_keeps_everything_else(options, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("scan/data", data=STACK.astype(">u2"), **options)
        file["scan/data_dark"], file["scan/theta"], file["title"] = STACK, np.arange(5.0), "Zoë"
        file["alias"], file["soft"] = data, h5py.SoftLink("/scan/data")
        data.attrs["units"], file.attrs["main"] = "counts", data.ref
    assert len(parts_of(path)) == 1
    assert parts_of(f"{path}:/soft") == parts_of(f"{path}:scan/data") == parts_of(path)
    with h5py.File(rewrite(path)) as new, h5py.File(masks_of(path)) as mask:
        data = new[new.attrs["main"]]
        np.testing.assert_array_equal(data, (STACK + 1).astype(">u2"), strict=True)
        assert data == new["alias"] == new["soft"] == new["scan/data"]
        assert (data.attrs["units"], data.compression) == ("counts", options.get("compression"))
        np.testing.assert_array_equal(new["scan/data_dark"], STACK)
        assert (new["title"].asstr()[()], list(new["scan/theta"])) == ("Zoë", [0, 1, 2, 3, 4])
        np.testing.assert_array_equal(mask[parts_of(path)[0]], STACK % 2)


@pytest.mark.parametrize(
    ("names", "axes"),
    [("theta:y:x", "IYX"), ("CYX", "CYX"), (["y", "x", "energy"], "YXI"), (["u", "v", "band"], "YXC"), (7, "IYX")],
)
def test_hdf5_axes_come_from_attributes(names, axes, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=STACK, chunks=(2, 4, 4)).attrs["axes"] = names
    assert open_image(path).sources[0].layout.axes == axes
    with h5py.File(rewrite(path)) as new:
        np.testing.assert_array_equal(new["data"], STACK + 1)


def test_hdf5_leads_to_no_other_file(tmp_path):
    with h5py.File(other := tmp_path / "other.h5", "w") as file:
        file["data"] = STACK
    (raw := tmp_path / "raw.bin").write_bytes(STACK.tobytes())
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["own"], file["link"], file["soft"] = STACK[0], h5py.ExternalLink(other, "/"), h5py.SoftLink("/link/data")
        file.create_dataset("external", STACK.shape, STACK.dtype, external=[(raw, 0, STACK.nbytes)])
        layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
        layout[...] = h5py.VirtualSource(other, "data", STACK.shape)
        file.create_virtual_dataset("virtual", layout)
    before = other.read_bytes(), raw.read_bytes()
    assert parts_of(f"{path}:*") == ["/own"]
    with h5py.File(rewrite(f"{path}:*")) as new:
        assert new.get("link", getlink=True).filename == str(other)
    assert (other.read_bytes(), raw.read_bytes()) == before
    for name in ("link/data", "soft", "external", "virtual"):
        with pytest.raises(InputError, match="itself holds no pictures named"):
            open_image(f"{path}:/{name}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (9, 9), "scaleoffset": 2}, "filter scaleoffset"),
        ({"shape": (10**9, 9, 9)}, "over the limit of 16,777,216 frames"),
        ({"shape": (10**6, 10**6)}, "over the limit of 2,147,483,648 values"),
    ],
)
def test_hdf5_that_is_refused(options, message, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", dtype="f4", chunks=True, **options)
    with pytest.raises(InputError, match=message):
        open_image(path)


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (4, 8, 8)}])
def test_a_zarr_array_keeps_its_metadata(options, tmp_path):
    old = zarr.create_array(path := tmp_path / "a", data=STACK, chunks=(2, 4, 4), attributes={"by": "Zoë"}, **options)
    new = zarr.open(rewrite(path), mode="r")
    assert new.metadata == old.metadata
    np.testing.assert_array_equal(new[:], STACK + 1, strict=True)
    np.testing.assert_array_equal(old[:], STACK)
    np.testing.assert_array_equal(zarr.open(masks_of(path), mode="r")[:], STACK % 2)


def test_ome_zarr_gives_its_axes_and_keeps_its_other_arrays(tmp_path):
    scales = [{"axes": [{"name": name} for name in "cyx"]}]
    group = zarr.open_group(path := tmp_path / "a.zarr", zarr_format=2, attributes={"multiscales": scales})
    for name, values in {"0": STACK, "1": STACK[:, ::2, ::2], "labels/cells/0": STACK}.items():
        group.create_array(name, data=values)
    assert [(source.part, source.layout.axes) for source in open_image(path).sources] == [("/0", "CYX")]
    new = zarr.open(rewrite(path), mode="r")
    np.testing.assert_array_equal(new["0"][:], STACK + 1)
    np.testing.assert_array_equal(new["labels/cells/0"][:], STACK)
    np.testing.assert_array_equal(zarr.open(masks_of(path), mode="r")["0"][:], STACK % 2)


def test_zarr_with_unsafe_codecs_or_links_is_refused(tmp_path):
    for codec in (numcodecs.Pickle(), numcodecs.Quantize(1, "f4")):
        path = tmp_path / codec.codec_id
        zarr.create_array(path, shape=(9, 9), dtype="f4", zarr_format=2, filters=[codec])
        with pytest.raises(InputError, match=f"Cannot read|filter {codec.codec_id}"):
            open_image(path)
    zarr.create_array(path := tmp_path / "linked", shape=(9, 9), dtype="f4")
    (path / "c").symlink_to(tmp_path / "pickle")
    with pytest.raises(InputError, match="holds the link"):
        open_image(path)


def write_video(path, values, codec, pixels, sound=False):
    with av.open(path, "w") as container:
        container.metadata["title"] = "Zoë"
        video = container.add_stream(codec, rate=Fraction(25, 2), options={"g": "5"})
        video.codec_context.height, video.codec_context.width, video.codec_context.pix_fmt = *values.shape[1:3], pixels
        video.set_display_rotation(90 * (path.suffix == ".mp4"))
        if sound:
            audio = container.add_stream("aac", rate=8000, layout="mono")
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype="f4"))[None], "fltp", "mono")
            tone.sample_rate = 8000
            container.mux([*audio.encode(tone), *audio.encode(None)])
        for frame in values:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24" if frame.ndim == 3 else pixels)))
        container.mux(video.encode(None))


def read_video(path, pixels):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    values = np.stack([frame.to_ndarray(format=pixels) for frame in frames])
    return values, [frame.time - frames[0].time for frame in frames], frames[0].rotation


@pytest.mark.parametrize("pixels", ["gray", "gray12le", "gray16le"])
def test_grey_video_keeps_every_bit(pixels, tmp_path):
    values = noise((7, 16, 18), "u1") if pixels == "gray" else noise((7, 16, 18)) // (1 + 9 * ("12" in pixels))
    write_video(path := tmp_path / "a.mkv", values, "ffv1", pixels)
    assert (len(open_image(path).sources[0]), open_image(path).lossy) == (7, False)
    np.testing.assert_array_equal(read_video(rewrite(path), pixels)[0], values + 1, strict=True)
    np.testing.assert_array_equal(read_video(masks_of(path), "gray")[0], values % 2 * 255)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.avi", "mpeg4"), ("a.mts", "h264")])
def test_lossy_video_is_written_losslessly_with_its_timing(name, codec, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 3 * 32 * 48 * 3)  # so that reading has to seek
    write_video(path := tmp_path / name, noise((17, 32, 48, 3), "u1"), codec, "yuv420p")
    (values, times, rotation), file = read_video(path, "rgb24"), open_image(path)
    assert file.lossy
    np.testing.assert_array_equal(file.sources[0].read(slice(11, 16)), values[11:16])
    new_values, new_times, new_rotation = read_video(rewrite(path), "rgb24")
    np.testing.assert_array_equal(new_values, values + 1)
    assert (new_times, new_rotation) == (pytest.approx(times, abs=1e-3), rotation)


def test_video_keeps_its_sound_and_title(tmp_path):
    write_video(path := tmp_path / "a.mp4", noise((12, 32, 48, 3), "u1"), "h264", "yuv420p", sound=True)
    with av.open(path) as old, av.open(rewrite(path)) as new:
        assert new.metadata["title"] == "Zoë"
        assert list(map(bytes, new.demux(audio=0))) == list(map(bytes, old.demux(audio=0)))


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.mp4", "h264"), ("a.avi", "ffv1")])
def test_truncated_video_is_refused(name, codec, tmp_path):
    write_video(path := tmp_path / name, noise((30, 32, 48, 3), "u1"), codec, "yuv420p")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        list(frames_of(open_image(path)))


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mkv", noise((3, 16, 16), "u1"), "ffv1", "gray")
    (path := tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(InputError, match="not what its name says"):
        open_image(path)
