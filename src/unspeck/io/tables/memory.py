"""Tables in memory: arrays, and pandas DataFrames. pandas is never imported for a user who has not."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.scaling import cast
from unspeck.data.table import OTHER, Block, Table, block_rows


def as_numbers(cells: NDArray) -> NDArray[np.float64]:
    """Of an array of objects, only the real numbers count. Text stays text, even where it spells a number."""
    if cells.dtype.kind in "iuf":
        return cells.astype(np.float64)
    if cells.dtype.kind != "O":
        return np.full(cells.shape, OTHER)

    def number(cell: Any) -> float:
        if isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.timedelta64):
            with suppress(OverflowError):
                return float(cell)
        return np.nan if cell is None else OTHER

    return np.vectorize(number, otypes=[np.float64])(cells)


def like_cells(values: NDArray, found: NDArray) -> NDArray:
    """`values` in the type of the cells that they replace."""
    if found.dtype.kind != "O":
        return cast(values, found.dtype)

    def like(value: float, cell: Any) -> Any:
        if isinstance(cell, Decimal):
            return Decimal(repr(value))
        return int(value) if isinstance(cell, Integral) and value.is_integer() else value

    return np.array([like(*pair) for pair in zip(values.tolist(), found, strict=True)], object)


class ArrayTable(Table):
    def __init__(self, data: Any, names: list[str] | None = None) -> None:
        super().__init__("The table", data.shape[1], names)
        self.data = data

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self.data), step := block_rows(self.width)):
            values = self.read(slice(start, start + step))
            yield Block(start + np.arange(len(values)), values)

    def read(self, rows: slice) -> NDArray[np.float64]:
        part = self.data[rows]
        return np.where(np.ma.getmaskarray(part), OTHER, as_numbers(np.asarray(part)))

    def edited(self, rows: NDArray, columns: NDArray, values: NDArray) -> Any:
        """A copy with these cells replaced."""
        data = self.data.copy() if np.ma.isMaskedArray(self.data) else np.array(self.data)
        if len(rows):
            data[rows, columns] = like_cells(values, np.asarray(data[rows, columns]))
        return data

    def labelled(self, array: NDArray) -> Any:
        """One value for each cell, or for each row, under the table's own labels."""
        return array

    def place(self, row: int, column: int) -> tuple[Any, Any]:
        return row, column


def holds_objects(dtype: Any) -> bool:
    return dtype.type in (np.object_, Decimal)


class FrameTable(ArrayTable):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame, list(map(str, frame.columns)))
        for place, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "iuf" and not holds_objects(dtype):
                self.passed[place] = {"b": "yes/no", "M": "dates", "m": "dates"}.get(dtype.kind, "text")

    def read(self, rows: slice) -> NDArray[np.float64]:
        part = self.data.iloc[rows]
        values = np.full(part.shape, OTHER)
        objects = [place for place, dtype in enumerate(part.dtypes) if holds_objects(dtype)]
        numbers = sorted(set(range(self.width)) - set(objects) - set(self.passed))
        values[:, numbers] = part.iloc[:, numbers].to_numpy(np.float64, na_value=np.nan)
        values[:, objects] = np.where(
            part.iloc[:, objects].isna(), np.nan, as_numbers(part.iloc[:, objects].to_numpy())
        )
        return values

    def edited(self, rows: NDArray, columns: NDArray, values: NDArray) -> Any:
        frame = self.data.copy()
        for place in np.unique(columns):
            here, column = columns == place, frame.iloc[:, place]
            cells = column.to_numpy(copy=True) if hasattr(column, "sparse") else column.array.copy()
            if holds_objects(column.dtype):
                cells[rows[here]] = like_cells(values[here], column.to_numpy()[rows[here]])
            else:
                cells[rows[here]] = cast(values[here], getattr(cells.dtype, "numpy_dtype", cells.dtype))
            frame.isetitem(int(place), sys.modules["pandas"].Series(cells, frame.index, column.dtype))
        return frame

    def labelled(self, array: NDArray) -> Any:
        pandas = sys.modules["pandas"]
        if array.ndim == 1:
            return pandas.Series(array, self.data.index)
        return pandas.DataFrame(array, self.data.index, self.data.columns)

    def place(self, row: int, column: int) -> tuple[Any, Any]:
        return self.data.index[row], self.data.columns[column]


def fits_a_float(cell: Any) -> bool:
    if isinstance(cell, Integral):
        return not isinstance(cell, bool) and abs(int(cell)) <= 2**53
    return isinstance(cell, float | np.floating)


def as_table(data: Any) -> ArrayTable:
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return FrameTable(data)
    advice = "Give a pandas DataFrame or a 2-D array, one sample a row. For a file, use unspeck.clean_table_file."
    if isinstance(data, list | tuple):
        data = np.array(data, object)  # a plain array would turn numbers beside text into text, and round long ones
        if all(map(fits_a_float, data.flat)):
            data = np.array(data.tolist())
    if not isinstance(data, np.ndarray):
        raise InputError(f"The table is a {type(data).__name__}. {advice}")
    if data.ndim != 2:
        raise InputError(f"The table has shape {data.shape}. {advice}")
    return ArrayTable(data)
