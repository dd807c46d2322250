"""Table files as people save them. Other readers check what is written."""

import csv
import io
import re
import zipfile
from datetime import datetime
from decimal import Decimal
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.chart import LineChart, Reference
from openpyxl.worksheet.formula import ArrayFormula
from pyarrow import parquet

from unspeck import InputError, OutputError, clean_table, clean_table_file
from unspeck.data import table as table_module
from unspeck.io.tables import delimited, opening, workbook
from unspeck.io.tables.notation import parse, parse_column, spell

NAMES = ["code", "town", "Größe", "weight", "span", "steps"]
BAD = [(5, 2, "1750.5"), (40, 3, "7.25"), (77, 5, "80")]


def sample():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(100, 5))
    X = [170, 70, 170, 8000] + draws[:, :1] * [9, 10, 9, 900] + draws[:, 1:] * [1, 1, 1, 100]
    rows = [
        [f"{number:03}", ["NA", "Köln, Süd", 'the "Hof"'][number % 3], f"{a:.1f}", f"{b:.2f}", f"{c:.1f}", f"{d:.0f}"]
        for number, (a, b, c, d) in enumerate(X)
    ]
    for row, column, text in BAD:
        rows[row][column] = text
    rows[9][4] = ""
    return rows


def spelt(rows, delimiter=",", mark=".", before="", after="", names=NAMES, encoding="utf-8", **style):
    text = io.StringIO()
    rows = [[cell.replace(".", mark) for cell in row] for row in rows]
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | style).writerows([names] * bool(names) + rows)
    return (before + text.getvalue() + after).encode(encoding)


def as_frame(rows):
    return pd.read_csv(io.BytesIO(spelt(rows)), dtype={"code": str}, keep_default_na=False, na_values=[""])


def cleaned(folder, content, name="in.csv", **options):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    summary = clean_table_file(folder / name, folder / "out", **options)
    assert (folder / name).read_bytes() == content
    return summary, summary.written[0].read_bytes()


@pytest.fixture(scope="module")
def repaired():
    """The sample with the suggestions that its DataFrame gets."""
    rows, changes = sample(), clean_table(as_frame(sample())).changes
    assert [(change.row, NAMES.index(change.column)) for change in changes] == [cell[:2] for cell in BAD]
    for (row, column, _), change, places in zip(BAD, changes, (1, 2, 0), strict=True):
        rows[row][column] = f"{change.suggested:.{places}f}"
    return rows


WAYS = {
    "plain": {},
    "tabs": {"delimiter": "\t"},
    "bars": {"delimiter": "|"},
    "semicolons": {"delimiter": ";"},
    "decimal commas": {"delimiter": ";", "mark": ","},
    "quoted decimal commas": {"mark": ","},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "byte-order mark": {"before": "\ufeff", "quoting": csv.QUOTE_ALL},
    "windows": {"encoding": "cp1252", "lineterminator": "\r\n"},
    "old mac": {"lineterminator": "\r"},
    "utf-16": {"encoding": "utf-16", "delimiter": "\t"},
    "big-endian": {"encoding": "utf-16-be", "before": "\ufeff"},
    "title with spaces": {"before": "Survey of May 2024\n\nmade by A, B\n"},
    "padded title": {"before": "Report;;;;;\n;;;;;\n", "delimiter": ";"},
    "excel's hint": {"before": "sep=;\n", "delimiter": ";"},
    "footer": {"after": "\n\nTotal,,17000.5,7000.25,17000.5,800000\nSource: us"},
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_cells_and_keeps_every_other_byte(way, repaired, tmp_path):
    summary, output = cleaned(tmp_path, spelt(sample(), **WAYS[way]))
    assert output == spelt(repaired, **WAYS[way])
    assert summary.table.names == NAMES
    assert summary.judge.passed == {"code": "identifier", "town": "text"}


@pytest.mark.parametrize(
    "extra",
    [["", "", "cm", "kg", "cm", "1/day"], [], [""] * 6, ["only", "3.5"], ["a", "b", "c", "1", "2", "3", "9"], NAMES],
)
def test_units_empty_short_long_and_repeated_rows_are_kept(extra, repaired, tmp_path):
    summary, output = cleaned(tmp_path, spelt([extra, *sample()[:50], extra, *sample()[50:]]))
    assert output == spelt([extra, *repaired[:50], extra, *repaired[50:]])
    assert summary.table.names == NAMES
    assert ("do not have 6 cells: 2. The first is row 2" in str(summary.notes)) == (len(extra) in (2, 7))


@pytest.mark.parametrize("names", [None, ["a", "b", "x", "x", "", "x"]])
def test_absent_and_repeated_names(names, repaired, tmp_path):
    assert cleaned(tmp_path, spelt(sample(), names=names))[1] == spelt(repaired, names=names)


def test_columns_aligned_with_spaces(tmp_path):
    lines = ["".join(f"{cell:>9}" for cell in (*row[2:4], row[5])) for row in [NAMES, *sample()]]
    summary, output = cleaned(tmp_path, "\n".join(lines).encode(), "in.txt")
    assert summary.table.names == ["Größe", "weight", "steps"]
    assert np.loadtxt(io.BytesIO(output), skiprows=1)[:, 0].max() < 200


def test_a_header_of_wavelengths_is_no_row_of_data(tmp_path):
    summary, _ = cleaned(tmp_path, spelt([row[2:] for row in sample()], names=["400", "402.5", "405", "407.5"]))
    assert (summary.rows, summary.table.names[1]) == (100, "402.5")


@pytest.mark.parametrize(
    ("places", "options"), [([2], {"mark": ",", "delimiter": ";"}), ([5, 5], {"before": "Title\n"})]
)
def test_a_lone_decimal_comma_is_told_from_a_delimiter(places, options, tmp_path):
    rows = [[row[place] for place in places] for row in sample()]
    names = ["a", "b"][: len(places)]
    assert cleaned(tmp_path, spelt(rows, names=names, **options))[0].table.names == names


@pytest.mark.parametrize("name", ["run[1].csv", "site=A/in é.CSV"])
def test_a_name_is_never_a_pattern(name, repaired, tmp_path):
    (tmp_path / "run1.csv").write_text("a,b\n1,2\n")
    assert cleaned(tmp_path, spelt(sample()), name)[1] == spelt(repaired)


@pytest.mark.parametrize(("delimiter", "late"), [(",", "1.5"), (";", "1,5")])
def test_decimals_after_many_whole_numbers_are_not_rounded(delimiter, late, tmp_path):
    (tmp_path / "in.csv").write_text(f"a{delimiter}b\n" + f"1{delimiter}2\n" * 50_000 + f"{late}{delimiter}2\n")
    assert list(opening.open_table(tmp_path / "in.csv").blocks())[-1].values[-1].tolist() == [1.5, 2]


def test_small_blocks_line_breaks_and_stray_bytes_change_nothing(repaired, tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "BLOCK_CELLS", 50)
    monkeypatch.setattr(delimited, "SNIFFED_BYTES", 200)

    def odd(rows):
        return spelt([[row[0], row[1].replace(" ", "\r\n"), *row[2:]] for row in rows]).replace(b"099,NA", b"099,\xe9")

    assert cleaned(tmp_path, odd(sample()))[1] == odd(repaired)


def test_the_lists_and_the_report_name_the_cells_and_keep_text_as_text(repaired, tmp_path):
    names, rows = ["code", "town", "=1+1", "<script>x</script>", "span", "steps"], sample()
    rows[60][2:] = "250.5", "10.5", "90.5", "20000"
    options = {"report": tmp_path / "report.html", "unusual": tmp_path / "rows.csv", "fill_missing": True}
    _, output = cleaned(tmp_path, spelt(rows, names=names, before="Title\n\n"), **options)
    changes, grid = pd.read_csv(tmp_path / "out" / "in.changes.csv"), list(csv.reader(io.StringIO(output.decode())))
    assert list(changes) == ["row", "column", "found", "suggested", "score"]
    assert changes["column"].tolist() == ["'=1+1", "span", names[3], "steps"]
    np.testing.assert_array_equal(changes["found"], [1750.5, np.nan, 7.25, 80])
    written = [float(grid[row - 1][column]) for row, column in zip(changes["row"], (2, 4, 3, 5), strict=True)]
    assert written == changes["suggested"].tolist()
    assert 64 in pd.read_csv(tmp_path / "rows.csv")["row"].tolist()
    assert grid[63] == rows[60]
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert re.search(r'id="changes".*&lt;script&gt;.*id="unusual".*<td>64</td>', page, re.DOTALL)


@pytest.mark.parametrize(
    ("text", "mark", "value", "new"),
    [
        ("1,234.50", ".", 1234.5, "-9,876.50"),
        ("1.234,5 €", ",", 1234.5, "-9.876,50 €"),
        ("1\xa0234", ",", 1234, "-9\xa0876,50"),
        ("($12.5)", ".", -12.5, "($9876.50)"),
        ("12.5-", ".", -12.5, "9876.50-"),
        ("\N{MINUS SIGN}.5%", ".", -0.5, "-9876.50%"),
        ("1,5E-3", ",", 0.0015, "-9876,5"),
        ("NA", ".", np.nan, "-9876.50"),
        *[(text, ".", np.inf, "-9876.50") for text in ("1_000", "1,5", "<0.5", "2024-01-02", "inf", "1 2")],
    ],
)
def test_numbers_are_read_and_written_in_their_own_style(text, mark, value, new):
    np.testing.assert_equal(parse_column([text, "1"], mark), [value, 1])
    assert spell(-9876.5, 2, text, mark) == new


@pytest.mark.parametrize("mark", ".,")
def test_a_column_reads_as_its_cells_do_one_by_one(mark):
    cells = ["", "NA", "nan", "-nan", " nan", "nan1", "-", ".", "1.5", "1,5", "1e3", "e", "+2", "3-", " 4 ", "1 000"]
    for pair in product(cells, repeat=2):
        np.testing.assert_equal(parse_column(pair, mark), [parse(cell, mark) for cell in pair])


def test_any_number_survives_spelling():
    rng = np.random.default_rng(0)
    for value in (rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300)).tolist():
        assert all(parse(spell(value, -1, "", mark), mark) == value for mark in ".,")


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        (b"", "in.csv", {}, "is empty"),
        (b"\n\n", "in.csv", {}, "holds no rows"),
        (b"a,b\n1,2\n", "in.csv", {}, "fewer than 20 numbers"),
        (bytes(range(256)) * 9, "in.csv", {}, "is not text"),
        ("šťáva,b\n1,2\n".encode("cp1250"), "in.csv", {}, "Name its --encoding"),
        (b"a\tb\n" + b"1.005\t5\n961\t6\n" * 15, "in.tsv", {}, "1.005 could have decimals or thousands"),
        (b"a;b\n" + b"1,234;5\n" * 30, "in.csv", {}, "1,234 could have decimals or thousands"),
        (b'a,b\n1,2\n3,"x\n4,5\n', "in.csv", {}, "row 3.*stray quotation mark"),
        (b"1," * 40_000, "in.csv", {}, "over the limit of 32,768"),
        (b"a,b\n", "in.csv", {"encoding": "klingon"}, "no encoding"),
        (b"a,b\n", "in.csv", {"delimiter": "ab"}, "Give one character"),
        (b"a,b\n", "in.csv", {"sheet": "x"}, "no sheet to choose"),
        (b"a,b\n", "in.csv", {"skip": ["c"]}, "no column 'c'"),
        (b"a,b\n", "in.xlsx", {}, "not what its name says"),
        (b"a,b\n", "in.parquet", {}, "not what its name says"),
        (b"a,b\n", "in.xls", {}, "save it as one of those"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_names_the_cause_and_leaves_nothing(content, name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cleaned(tmp_path, content, name, **options)
    assert [path.name for path in tmp_path.rglob("*")] == [name]


def test_overrides_replace_what_would_be_guessed(repaired, tmp_path):
    way = {"delimiter": ":", "encoding": "cp1250", "names": ["č", *NAMES[1:]], "before": "a:b:c:d:e:f\n"}
    summary, output = cleaned(
        tmp_path, spelt(sample(), **way), delimiter=":", encoding="cp1250", header_row=2, decimal="."
    )
    assert (output, summary.table.names[0]) == (spelt(repaired, **way), "č")


def test_inputs_and_earlier_results_are_safe(tmp_path):
    source = tmp_path / "in.csv"
    cleaned(tmp_path, spelt(sample()))
    for output, options, message in [
        (source, {"overwrite": True}, "one of the inputs"),
        (tmp_path / "new.csv", {"changes": source, "overwrite": True}, "one of the inputs"),
        (tmp_path / "out", {}, "already exists"),
        (tmp_path / "new.xlsx", {}, "End its name in .csv"),
    ]:
        with pytest.raises(OutputError, match=message):
            clean_table_file(source, output, **options)
    assert source.read_bytes() == spelt(sample())


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("unspeck.data.extras.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'unspeck\[tables\]'"):
        cleaned(tmp_path, b"x", "in.parquet")


@pytest.fixture
def book():
    """A cover sheet, then the sample under a title, with formulas, a chart and one number of 17 digits."""
    made = openpyxl.Workbook()
    made.active["A1"] = "Cover"
    sheet = made.create_sheet("Data & more")
    for row in (["Survey"], [], [*NAMES, "double"]):
        sheet.append(row)
    for number, row in enumerate(sample(), 4):
        sheet.append([*row[:2], *(float(cell) if cell else None for cell in row[2:5]), row[5], f"=2*C{number}"])
    sheet["C9"].number_format, made.active["A2"] = "0.000", 0.75
    chart = LineChart()
    chart.add_data(Reference(sheet, 3, 4, 3, 50))
    sheet.add_chart(chart)
    made.save(first := io.BytesIO())
    with zipfile.ZipFile(first) as source, zipfile.ZipFile(second := io.BytesIO(), "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b">0.75<", b">0.30000000000000004<")
            target.writestr(name, re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:B2"', content))
    return second.getvalue()


def test_a_workbook_changes_only_in_its_bad_cells(book, repaired, tmp_path):
    summary, output = cleaned(tmp_path, book, "in.xlsx", fill_missing=True)
    before, after = (openpyxl.load_workbook(io.BytesIO(content))["Data & more"] for content in (book, output))
    changed = {
        cell.coordinate: cell.value for row in after for cell in row if cell.value != before[cell.coordinate].value
    }
    assert changed.pop("E13") == pytest.approx(before["C13"].value, abs=4)
    assert changed == {"C9": float(repaired[5][2]), "D44": float(repaired[40][3]), "F81": repaired[77][5]}
    assert after["C9"].number_format == "0.000"
    assert summary.judge.passed["double"] == "formulas"
    old, new = (zipfile.ZipFile(io.BytesIO(content)) for content in (book, output))
    assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet2.xml"]


def test_a_workbook_past_the_limit_or_without_the_sheet_is_refused(book, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Its sheets are: Sheet, Data & more"):
        cleaned(tmp_path, book, "in.xlsx", sheet="data")
    monkeypatch.setattr(workbook, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        cleaned(tmp_path, book, "in.xlsx")


def test_parquet_keeps_its_schema_nulls_and_compression(repaired, tmp_path):
    def as_arrow(rows):
        frame = as_frame(rows).astype({"steps": "uint16"})
        frame["weight"] = [Decimal(row[3]) for row in rows]
        frame["lists"] = [[number, None] for number in range(100)]
        return pa.Table.from_pandas(frame.set_axis(np.arange(100) ** 4))

    parquet.write_table(as_arrow(sample()), given := io.BytesIO(), compression="zstd", row_group_size=30)
    _, output = cleaned(tmp_path, given.getvalue(), "site=A/in[1].parquet")
    file = parquet.ParquetFile(io.BytesIO(output))
    assert file.read().equals(as_arrow(repaired))
    assert file.schema_arrow.metadata == as_arrow(repaired).schema.metadata
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"


def test_a_folder_is_told_from_a_file(tmp_path):
    (tmp_path / "parts.parquet").mkdir()
    with pytest.raises(InputError, match="one at a time"):
        clean_table_file(tmp_path / "parts.parquet", tmp_path / "out")


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("town,a,b,c\n" + "x,<0.5,7,3\n" * 3, "town a b c"),
        ("town,a,b,c\n-,cm,cm,kg\ntext,real,real,real\n", "town a b c"),
        ("town,2019,2020,2022\n", "town 2019 2020 2022"),
        ("town,10,20,30\n", "town 10 20 30"),
        ("#,town,a,b,c\n", "town a b c"),
    ],
)
@pytest.mark.parametrize("delimiter", ", ")
def test_the_names_are_found_above_rows_that_rise(top, names, delimiter, tmp_path):
    text = top + "".join(f"x,{row},{row + 1},{row + 5}\n" for row in range(30))
    (tmp_path / "in.txt").write_text(text.replace(",", delimiter))
    assert opening.open_table(tmp_path / "in.txt").names == names.split()


@pytest.mark.parametrize("last", ["Total sales,,170,7000,170,8000", "North total,,170,7000,170,8000", ",,,7000,,"])
def test_a_sum_under_the_table_is_kept(last, repaired, tmp_path):
    summary, output = cleaned(tmp_path, spelt(sample(), after=last))
    assert output == spelt(repaired, after=last)
    assert "The first is row 102" in summary.notes[0]


def test_hidden_sheets_and_the_results_of_array_formulas_are_kept(tmp_path):
    made = openpyxl.Workbook()
    hidden, shown = made.active, made.create_sheet("Shown")
    for row in [NAMES[2:], *([float(cell or 170) for cell in row[2:]] for row in sample())]:
        hidden.append(row)
        shown.append(row)
    hidden.sheet_state, shown["A2"] = "hidden", ArrayFormula("A2:A101", "=C2:C101")
    made.save(given := io.BytesIO())
    summary, output = cleaned(tmp_path, given.getvalue(), "in.xlsx")
    after = openpyxl.load_workbook(io.BytesIO(output))
    assert (after["Sheet"]["B42"].value, after["Shown"]["A7"].value) == (7.25, 1750.5)
    assert after["Shown"]["B42"].value > 40
    assert summary.judge.passed == {"Größe": "formulas"}


@pytest.mark.parametrize("kind", [pa.decimal32(6, 2), pa.decimal128(38, 18), pa.decimal256(50, 2)], ids=str)
def test_parquet_keeps_exact_decimals_and_far_dates(kind, repaired, tmp_path):
    def as_arrow(rows):
        weights = pa.array([Decimal(row[3]) for row in rows], kind)
        ends = pa.array([datetime(9999, 12, 31)] * 100)
        return pa.table(as_frame(rows)).set_column(3, "weight", weights).append_column("end", ends)

    parquet.write_table(as_arrow(sample()), given := io.BytesIO(), use_deprecated_int96_timestamps=True)
    _, output = cleaned(tmp_path, given.getvalue(), "in.parquet")
    file = parquet.ParquetFile(io.BytesIO(output), coerce_int96_timestamp_unit="us")
    assert file.read().equals(as_arrow(repaired))
    assert file.schema.column(6).physical_type == "INT96"


def test_a_word_that_heads_most_rows_marks_no_total(tmp_path):
    summary, _ = cleaned(tmp_path, spelt([["Total cholesterol", *row[1:]] for row in sample()]))
    assert (summary.rows, summary.replaced) == (100, len(BAD))
