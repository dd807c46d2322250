"""Files in, a fitted encoder or a table of features out."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from unspeck.data.errors import InputError, OutputError
from unspeck.data.source import BLOCK_VALUES, Source
from unspeck.estimators.autoencoder import AutoencoderCleaner
from unspeck.estimators.dlrd import DLRD
from unspeck.estimators.encoder import Learner
from unspeck.estimators.model import Model
from unspeck.io.atomic import new_file
from unspeck.io.discovery import Collection
from unspeck.io.labels import labels_from_file, labels_from_folders
from unspeck.io.tables.text import FORMULA_STARTS

Piece = tuple[list[str], NDArray]


def named_sources(found: Collection) -> Iterator[tuple[Source, list[str]]]:
    """Each stack, with its samples' names: the path below `root`, and `#number` where a file holds several."""
    for file in found.files:
        name = found.name_of(file.path).as_posix()
        alone, first = sum(map(len, file.sources)) == 1, 0
        for source in file.sources:
            yield source, [name] if alone else [f"{name}#{first + number}" for number in range(len(source))]
            first += len(source)


def fit_learner(found: Collection, model: Learner, table: Path | None) -> list[str]:
    """Fit with the labels in `table`, or else those of the folders if it needs any. Return lines on the labels."""
    sources, names = zip(*named_sources(found), strict=True)
    samples, y, lines = [name for part in names for name in part], None, []
    if table or model.needs_labels:
        unread = [found.name_of(path).as_posix() for path in found.failures]
        labels = (labels_from_file(table, samples + unread) if table else labels_from_folders(samples))[: len(samples)]
        classes, missing = set(labels) - {None}, labels.count(None)
        if len(classes) < 2:
            raise InputError(
                f"{table or found.root} gives fewer than two classes. Put each class in its own folder right under "
                f"{found.root}, or list them in a file for --labels."
            )
        if missing and not model.SEMI_SUPERVISED:
            raise InputError(f"{samples[labels.index(None)]} has no label, and this method needs all. Give it one.")
        y = np.array([-1 if label is None else label for label in labels], object)
        lines = [f"Labels: {len(classes):,} kinds, on {len(samples) - missing:,} of {len(samples):,} samples."]
    model.fit_sources(list(sources), found.note_failure, y)
    return lines


def readable_blocks(found: Collection, model: Model) -> Iterator[Piece]:
    for source, names in named_sources(found):
        try:
            model.check_sources([source])
            for frames in source.blocks():
                yield names[frames], source.read(frames)[..., : source.kind.channels]
        except InputError as error:
            found.note_failure(source, error)


def gathered(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Small blocks of one shape joined up, since each call of a model has a fixed cost."""
    names: list[str] = []
    blocks: list[NDArray] = []
    for more, block in pieces:
        if blocks and (block.shape[1:] != blocks[0].shape[1:] or len(names) * block[0].size >= BLOCK_VALUES // 2):
            yield names, np.concatenate(blocks)
            names, blocks = [], []
        names += more
        blocks.append(block)
    if blocks:
        yield names, np.concatenate(blocks)


def encoded(found: Collection, model: Learner | AutoencoderCleaner) -> Iterator[Piece]:
    """Names and rows: features, or a classifier's one column of classes."""
    size, total = None, sum(len(source) for source, _ in named_sources(found))
    with tqdm(total=total, desc="encoding", unit="sample", disable=None if model.verbose else True) as bar:
        for names, block in gathered(readable_blocks(found, model)):
            rows = model.features(block)
            if (size := size or rows.shape[1]) != rows.shape[1]:
                raise InputError(f"{names[0]} differs in size, and so does its code. Encode each size on its own.")
            yield names, model.classes_[rows.argmin(axis=1), None] if isinstance(model, DLRD) else rows.astype("f4")
            bar.update(len(names))
    if size is None:
        raise InputError("\n".join(["Nothing could be encoded.", *found.failures.values()]))


def as_text(cell: str, guard: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return guard + cell if cell.startswith(FORMULA_STARTS) else cell


def encode_files(found: Collection, model: Model, output: Path, overwrite: bool) -> tuple[int, int]:
    """Write a CSV or NPZ file with a row for each sample. Return the number of rows and columns."""
    if not isinstance(model, Learner | AutoencoderCleaner):
        raise InputError(f"A {type(model).__name__} has no features. Fit an encoder, as with --method contrastive.")
    if output.suffix.lower() not in (".csv", ".npz"):
        raise OutputError(f"{output} has no known ending. End its name in .csv or .npz.")
    pieces, count = encoded(found, model), 0
    with new_file(output, overwrite) as stream:
        if output.suffix.lower() == ".npz":
            all_names, parts = zip(*pieces, strict=True)
            rows = np.concatenate(parts)
            np.savez(stream, names=np.concatenate(all_names), features=rows)
            return len(rows), rows.shape[1]
        with io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="") as text:
            writer = csv.writer(text)
            for names, rows in pieces:
                if not count:
                    columns = [f"feature{number}" for number in range(rows.shape[1])]
                    writer.writerow(["name", *(["class"] if isinstance(model, DLRD) else columns)])
                cells = [[as_text(str(row[0]), "'")] for row in rows] if rows.dtype.kind in "UO" else rows.astype(str)
                writer.writerows([as_text(name, "./"), *row] for name, row in zip(names, cells, strict=True))
                count += len(names)
    return count, rows.shape[1]
