"""From a TIFF page's tags to the options that make tifffile write them again."""

import struct
from typing import Any

import tifffile
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, TiffPage, TiffTag

LOSSLESS = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")}
DESCRIPTION = 270
# Tags that the writer sets itself, and tags that point into the old file or describe its encoding.
REWRITTEN = tifffile.TIFF.TAG_FILTERED | {DESCRIPTION, 282, 283, 296, 305, 320, 347, 529, 530, 531, 532}
FRACTIONS = {DATATYPE.RATIONAL: "I", DATATYPE.SRATIONAL: "i"}

Entry = tuple[int, int, int, Any]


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

    Lossy compression would alter good values, so it gives way to Deflate.
    """
    lossless, entries = page.compression in LOSSLESS, own_entries(page)
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and not lossless
    resolution = [page.tags.valueof(code, (1, 1)) for code in (282, 283)]
    assert page.dtype is not None
    return {
        "dtype": page.dtype.newbyteorder(page.parent.byteorder),
        "photometric": PHOTOMETRIC.RGB if decoded_to_rgb else page.photometric,
        "extrasamples": page.extrasamples or None,
        "colormap": page.colormap,
        "compression": page.compression if lossless else COMPRESSION.ADOBE_DEFLATE,
        "predictor": page.predictor if lossless and page.compression != COMPRESSION.NONE else None,
        "tile": page.tile,
        "subfiletype": page.subfiletype or None,
        "software": page.software.encode() or False,
        "resolution": [fraction[:2] if fraction[1] else (0, 1) for fraction in resolution],
        "resolutionunit": page.resolutionunit if 282 in page.tags or 296 in page.tags else None,
        "extratags": [(*item, item not in repeated) for item in entries],
    }
