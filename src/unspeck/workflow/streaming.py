"""The stream of blocks from readers, through a model, to writers."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.repair import Beyond, Repair, repair_stream
from unspeck.data.source import Kind
from unspeck.io.atomic import new_path
from unspeck.io.image_file import FileSource, ImageFile
from unspeck.workflow.findings import FileResult, Summary
from unspeck.workflow.gallery import Gallery
from unspeck.workflow.protection import Protection


class Piece(NamedTuple):
    file: ImageFile
    source: FileSource
    first: int  # the number of its first frame in the file
    block: NDArray  # as the file has it
    defects: NDArray[np.uint8] | None = None


def read_files(files: list[ImageFile], failures: dict[Path, str]) -> Iterator[tuple[Piece, NDArray]]:
    """Every block in order. A file that fails is noted, and its blocks simply end."""
    for file in files:
        first = 0
        try:
            for source in file.sources:
                for frames in source.blocks():
                    block = source.read_as_is(frames)
                    yield Piece(file, source, first + frames.start, block), source.without_blanks(block)
                first += len(source)
        except InputError as error:
            failures[file.path] = str(error)


def sort_of(source: FileSource) -> tuple[Kind, bool]:
    return source.kind, source.bilevel


def leave_alone(blocks: Sequence[NDArray], _beyond: Beyond) -> list[Repair]:
    return [Repair(block, block.copy(), np.zeros(block.shape, bool), np.zeros(block.shape, "f4")) for block in blocks]


def repair_files(
    files: list[ImageFile], summary: Summary, protection: Protection | None, advance: Callable[[int], object]
) -> Iterator[tuple[Piece, Repair]]:
    # Like kinds side by side can share a batch.
    blocks = read_files(sorted(files, key=lambda file: sort_of(file.sources[0])), summary.failures)
    for (kind, bilevel), alike in groupby(blocks, key=lambda pair: sort_of(pair[0].source)):
        for piece, repair in repair_stream(leave_alone if bilevel else summary.models[kind].repair, alike):
            if protection:
                repair.spare(protection.over(piece.first, repair.mask.shape))
            piece.source.settle(repair, piece.block)
            defects = None if bilevel else summary.models[kind].defects_for(repair.mask.shape[1:3])
            yield piece._replace(defects=defects), repair
            advance(len(repair.data))


def write_file(
    file: ImageFile,
    pieces: Iterator[tuple[Piece, Repair]],
    result: FileResult,
    mask_path: Path | None,
    gallery: Gallery | None,
    overwrite: bool,
) -> None:
    """Write one file's repaired blocks, and count them into `result`."""
    spooled: list[tuple[tuple[int, ...], bytes]] = []  # masks are sparse, and wait here packed

    def frames() -> Iterator[NDArray]:
        expected = sum(map(len, file.sources))
        for piece, repair in pieces:
            channels = piece.source.kind.channels
            mask = repair.mask[..., :channels]
            result.values += mask.size
            result.replaced += int(np.count_nonzero(mask))
            result.fixed += 0 if piece.defects is None else int(np.count_nonzero(mask & (piece.defects > 0)))
            result.missing += mask.size - int(np.count_nonzero(np.isfinite(repair.given[..., :channels])))
            if mask_path is not None:
                spooled.append((mask.shape, zlib.compress(np.packbits(mask).tobytes(), 1)))
            if gallery is not None:
                gallery.offer(file.path, piece.first, repair, channels, piece.defects)
            expected -= len(mask)
            yield from repair.data
        if expected:
            raise InputError(f"{file.path} could not be read to its end. Copy or export it again.")

    with new_path(result.output, overwrite) as target:
        file.write(target, frames())
    if mask_path is not None:
        unpacked = (
            (shape, np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8))) for shape, packed in spooled
        )
        with new_path(mask_path, overwrite) as target:
            file.write_mask(
                target, (frame for shape, bits in unpacked for frame in np.resize(bits, shape).astype(bool))
            )
