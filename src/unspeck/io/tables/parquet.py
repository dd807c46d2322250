"""Parquet files, a batch at a time, with their schema and metadata."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from unspeck.data.scaling import cast
from unspeck.data.table import OTHER, Block, Edits, block_rows
from unspeck.io.image_file import reading
from unspeck.io.tables.table_file import Dialect, TableFile

FEWEST_BATCH_ROWS = 256  # each batch becomes a row group, which has a fixed cost for each column
CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def as_arrow(values: NDArray, kind: Any) -> Any:
    if pa.types.is_decimal(kind):
        return pa.array([Decimal(f"{Decimal(str(value)):.{max(kind.scale, 0)}f}") for value in values], kind)
    return pa.array(cast(values, pa.array([], kind).to_numpy().dtype), kind)


def as_floats(column: Any) -> NDArray:
    if pa.types.is_decimal(column.type):  # a direct cast misses the nearest float, which hides the decimals
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def opened(stream: BinaryIO) -> Any:
    """In nanoseconds, Spark's INT96 dates would wrap round after the year 2262."""
    return parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us")


class ParquetFile(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        # An open file, unlike a path, is never read as an address, a pattern or a partition.
        with path.open("rb") as stream, opened(stream) as file:
            self.schema, about = file.schema_arrow, file.metadata
        super().__init__(str(path), len(self.schema), self.schema.names)
        codec = about.row_group(0).column(0).compression if about.num_row_groups and about.num_columns else "SNAPPY"
        self.codec = CODECS.get(codec, codec)
        self.int96 = any(column.physical_type == "INT96" for column in about.schema)
        index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        for place, field in enumerate(self.schema):
            if field.name in index:
                self.passed[place] = "identifier"
            elif not is_numeric(field.type):
                dates, flags = pa.types.is_temporal(field.type), pa.types.is_boolean(field.type)
                self.passed[place] = "dates" if dates else "yes/no" if flags else "text"
        self.facts = {"format": "Parquet"}

    def blocks(self) -> Iterator[Block]:
        start = 1
        with reading(self.path), self.path.open("rb") as stream:
            for batch in opened(stream).iter_batches(max(block_rows(self.width), FEWEST_BATCH_ROWS), use_threads=False):
                values = np.full((len(batch), self.width), OTHER)
                for place, column in enumerate(batch.columns):
                    if is_numeric(column.type):
                        values[:, place] = as_floats(column)
                yield Block(start + np.arange(len(batch)), values, batch)
                start += len(batch)

    def write(self, stream: BinaryIO, edited: Iterable[tuple[Block, Edits]]) -> None:
        with parquet.ParquetWriter(
            stream, self.schema, compression=self.codec, use_deprecated_int96_timestamps=self.int96
        ) as writer:
            for block, edits in edited:
                columns = block.raw.columns
                for place in np.unique(edits.columns):
                    here, picks = edits.columns == place, np.arange(len(block.rows))
                    picks[edits.rows[here]] = len(picks) + np.arange(here.sum())
                    new = as_arrow(edits.values[here], columns[place].type)
                    columns[place] = pa.concat_arrays([columns[place], new]).take(picks)
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=self.schema))
