"""The verbs, given a table."""

import json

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
