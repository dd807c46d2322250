"""From a TIFF page's tags to the options that make tifffile write them again."""

import struct
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, TiffPage, TiffTag, TiffWriter

LOSSLESS = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")}
LOSSY = ("JPEG", "WEBP", "JXL", "APERIO", "LERC")  # in the names of the methods that can be
DESCRIPTION = 270
DIRECTORIES = {34665: "ExifTag", 34853: "GPSTag", 40965: "InteroperabilityTag"}
MAX_DIRECTORY_TAGS = 4096
# Tags that the writer sets itself, and tags that point into the old file or describe its encoding.
REWRITTEN = tifffile.TIFF.TAG_FILTERED | {DESCRIPTION, 282, 283, 296, 305, 320, 347, 529, 530, 531, 532}
FRACTIONS = {DATATYPE.RATIONAL: "I", DATATYPE.SRATIONAL: "i"}

Entry = tuple[int, int, int, Any]


def is_lossy(page: TiffPage) -> bool:
    return any(word in getattr(page.compression, "name", "") for word in LOSSY)


def entry(tag: TiffTag) -> Entry:
    value = tag.astuple()[3]
    if tag.dtype in FRACTIONS:
        # Given their bytes, tifffile would write twice as many fractions as there are.
        value = struct.unpack(f"{tag.parent.tiff.byteorder}{2 * tag.count}{FRACTIONS[DATATYPE(tag.dtype)]}", value)
    return tag.code, tag.dtype, tag.count, value


def own_entries(page: TiffPage) -> list[Entry]:
    """The tags that are copied as they stand. Descriptions are among them, since a page may have two."""
    return [entry(tag) for tag in page.tags if tag.code == DESCRIPTION or tag.code not in REWRITTEN]


def options_like(page: TiffPage, repeated: frozenset[Entry]) -> dict[str, Any]:
    """The options for pages like this one. Entries in `repeated` go on every page of a run, the rest on its first.

    Lossy compression would alter good values, so it gives way to Deflate. tifffile cannot compress packed
    samples, and their depth is worth more, since it sets the level of white.
    """
    lossless, entries = page.compression in LOSSLESS, own_entries(page)
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and not lossless
    resolution = [page.tags.valueof(code, (1, 1)) for code in (282, 283)]
    assert page.dtype is not None
    packed = page.dtype.kind == "u" and page.bitspersample < 8 * page.dtype.itemsize
    compression = COMPRESSION.NONE if packed else page.compression if lossless else COMPRESSION.ADOBE_DEFLATE
    colormap = page.colormap
    if packed and colormap is not None:  # tifffile wants a table for the whole dtype, so the numbers are widened
        colormap, packed = np.pad(colormap, ((0, 0), (0, 256**page.dtype.itemsize - colormap.shape[1]))), False
    return {
        "dtype": page.dtype.newbyteorder(page.parent.byteorder),
        "photometric": PHOTOMETRIC.RGB if decoded_to_rgb else page.photometric,
        "extrasamples": page.extrasamples or None,
        "colormap": colormap,
        "bitspersample": page.bitspersample if packed else None,
        "compression": compression,
        "predictor": page.predictor if lossless and compression != COMPRESSION.NONE else None,
        "tile": page.tile,
        "subfiletype": page.subfiletype or None,
        "software": page.software.encode() or False,
        "resolution": [fraction[:2] if fraction[1] else (0, 1) for fraction in resolution],
        "resolutionunit": page.resolutionunit if 282 in page.tags or 296 in page.tags else None,
        "extratags": [(*item, item not in repeated) for item in entries],
    }


def copy_directories(page: TiffPage, writer: TiffWriter) -> list[tuple[str, int, int, int, bool]]:
    """Copy a page's EXIF and GPS directories, which tifffile cannot write, and return the tags that point to them.

    It refuses these tags by number, as they would point into the old file, but takes them by name.
    """
    kind = DATATYPE.LONG8 if writer.tiff.is_bigtiff else DATATYPE.LONG
    pointers = (tag for tag in page.tags if tag.code in DIRECTORIES)
    return [(DIRECTORIES[tag.code], kind, 1, copy_directory(tag, writer), True) for tag in pointers]


def copy_directory(pointer: TiffTag, writer: TiffWriter, nested: bool = False) -> int:
    """Append the directory that `pointer` leads to, and return its offset."""
    tiff, old, new, output = pointer.parent, pointer.parent.tiff, writer.tiff, writer.filehandle

    def append(content: bytes) -> int:
        output.write(bytes(output.tell() % 2))
        offset = output.tell()
        output.write(content)
        return offset

    assert isinstance(tiff, tifffile.TiffFile)
    tiff.filehandle.seek(pointer.valueoffset)
    (count,) = struct.unpack(old.tagnoformat, tiff.filehandle.read(old.tagnosize))
    entries = []
    for number in range(min(count, MAX_DIRECTORY_TAGS)):
        try:
            tag = TiffTag.fromfile(tiff, offset=pointer.valueoffset + old.tagnosize + number * old.tagsize)
        except tifffile.TiffFileError:  # no reader could use this tag either
            continue
        if tag.code not in DIRECTORIES:
            tiff.filehandle.seek(tag.valueoffset)
            value = tiff.filehandle.read(tag.valuebytecount)
        elif nested:
            continue
        else:
            value = struct.pack(new.byteorder + tag.dataformat, copy_directory(tag, writer, nested=True))
        if len(value) > new.offsetsize:
            value = struct.pack(new.offsetformat, append(value))
        entries.append(struct.pack(new.tagformat1, tag.code, tag.dtype) + struct.pack(new.tagformat2, tag.count, value))
    return append(struct.pack(new.tagnoformat, len(entries)) + b"".join(entries) + bytes(new.offsetsize))
