"""The verbs, given a table."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from unspeck.cli.main import unspeck


def run(command):
    return CliRunner().invoke(unspeck, command.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = 50 + 5 * rng.normal(size=(100, 1)) + rng.normal(size=(100, 4))
    X[7, 1], X[9, 2] = 500, np.nan
    np.savetxt("data.csv", X, "%.2f", ";", header="a;b;c;d", comments="")


def test_clean_fit_and_inspect(tmp_path):
    assert "Replaced 1 of 399 cells" in run("clean data.csv -o direct.csv --report r.html --set max_iter=6").stdout
    assert (tmp_path / "direct.changes.csv").read_text().splitlines()[1].startswith("9,b,500,")
    assert run("fit data.csv -o model").exit_code == 0
    assert json.loads(run("inspect model --json").stdout)["judged"] == list("abcd")
    assert run("clean data.csv -o saved.csv --model model").exit_code == 0
    assert (tmp_path / "saved.csv").read_bytes() == (tmp_path / "direct.csv").read_bytes()
    again = "clean data.csv -o saved.csv --model model --overwrite --fill-missing --skip b --sensitivity 0.4 --json"
    facts = json.loads(run(again).stdout)
    assert (facts["replaced"], facts["filled"], facts["passed"]) == (0, 1, {"b": "as asked"})
    assert "one of the inputs" in run("clean data.csv -o x.csv --model model --changes model --overwrite").stderr
    facts = json.loads(run("inspect data.csv --json --header-row 0").stdout)
    assert (facts["delimiter"], facts["rows"], facts["judged"][0]) == (";", 100, "column 1")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("clean data.csv -o out.csv --masks m", 2, "--masks is not for tables"),
        ("fit data.csv -o model --method rpca", 2, "--method is not for tables"),
        ("clean picture.png -o out.png --decimal ,", 2, "--decimal is only for a table"),
        ("clean data.csv -o out.csv --set depth=2", 2, "no option 'depth'"),
        ("clean data.csv -o out.csv --delimiter tab", 1, "no column of measurements"),
        ("clean absent.csv -o out.csv", 1, "No such file"),
        ("fit data.csv -o data.csv --overwrite", 1, "one of the inputs"),
    ],
)
def test_mistakes_get_advice(command, status, message):
    result = run(command)
    assert result.exit_code == status
    assert message in result.stderr


def test_no_result_replaces_the_model():
    assert run("fit data.csv -o out.changes.csv").exit_code == 0
    for output in ("out.csv", "out.changes.csv"):
        assert "one of the inputs" in run(f"clean data.csv -o {output} --model out.changes.csv --overwrite").stderr


def shown(folder):
    names = (path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())
    return sorted(name for name in names if "/." not in f"/{name}")


@pytest.fixture
def folder():
    Path("in/deep").mkdir(parents=True)
    for name in ("a.csv", "a.tsv", "deep/b.csv", "old.changes.csv", "notes.txt", "~$open.xlsx"):
        shutil.copy("data.csv", Path("in", name))


@pytest.mark.usefixtures("folder")
def test_each_table_of_a_folder_is_cleaned_as_it_would_be_alone():
    Path("in/bad.csv").write_text("only,words\nx,y\n")
    run("clean data.csv -o alone.csv")
    result = run("clean in -o out --report pages --unusual out --json")
    facts = json.loads(result.stdout)
    assert (result.exit_code, list(facts["failures"])) == (1, [str(Path("in/bad.csv"))])
    assert [table["replaced"] for table in facts["tables"].values()] == [1, 1, 1]
    lists = [f"{stem}.{kind}.csv" for stem in ("a.csv", "a.tsv", "deep/b") for kind in ("changes", "unusual")]
    assert shown("out") == sorted(["a.csv", "a.tsv", "deep/b.csv", *lists])
    assert shown("pages") == ["a.csv.html", "a.tsv.html", "deep/b.html"]
    assert Path("out/deep/b.csv").read_bytes() == Path("alone.csv").read_bytes()


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o in --overwrite", "is the input folder"),
        ("-o out --changes in/deep", "is the input folder"),
        ("-o out.csv", "Name a folder"),
        ("-o out --report r.html", "Name a folder"),
    ],
)
def test_a_folder_needs_folders_elsewhere(options, message):
    before = shown(".")
    assert message in run(f"clean in {options}").stderr
    assert shown(".") == before


@pytest.mark.usefixtures("folder")
def test_tables_beside_a_picture_do_not_make_a_folder_of_tables():
    np.save("in/deep/picture.npy", np.zeros((8, 8)))
    assert "only for a table" in run("clean in -o out --skip a").stderr


def test_no_list_lands_in_the_input_folder_from_the_one_above():
    Path("in/in").mkdir(parents=True)
    shutil.copy("data.csv", "in/in/a.csv")
    Path("in/a.changes.csv").write_text("precious")
    assert "is the input folder" in run("clean in -o . --overwrite").stderr
    assert Path("in/a.changes.csv").read_text() == "precious"


KILLED_IN_THE_SECOND_TABLE = """
import os, signal
from unspeck.cli.main import main
from unspeck.workflow import table_files

def judged_blocks(summary, *lists, judged=table_files.judged_blocks):
    yield from judged(summary, *lists)
    if summary.table.path.name == "a.tsv":
        os.kill(os.getpid(), signal.SIGKILL)

table_files.judged_blocks = judged_blocks
main()
"""


@pytest.mark.usefixtures("folder")
def test_a_killed_run_leaves_no_result_and_can_be_repeated():
    command = "clean in -o out --report out"
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_SECOND_TABLE, *command.split()], check=False)
    assert (killed.returncode, shown("out")) == (-signal.SIGKILL, [])
    assert list(Path("out").glob(".*.partial"))
    assert run(command).exit_code == 0
    assert len(shown("out")) == 9
    assert not list(Path("out").rglob(".*"))
