"""The report, in a real browser."""

import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from unspeck import clean_files, clean_table_file

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = '<img src=x onerror="document.title=1"> & {{ 7*7 }}'


@pytest.fixture(scope="module")
def page():
    if BROWSER is None:
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        yield browser.new_page()


def shade(locator):
    return np.array(Image.open(io.BytesIO(locator.screenshot())).convert("L")).astype(float)


def test_the_report_shows_the_run_and_needs_nothing_else(page, folder, grey_model, tmp_path):
    (folder / "a.png").rename(folder / f"{MARKUP}.png")
    (folder / f"{MARKUP}.tif").touch()
    summary = clean_files(folder, tmp_path / "out", grey_model, report=(report := tmp_path / "report.html"))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.title() == "unspeck: raw"
    assert MARKUP in page.inner_text("#failures")
    rows = {row.split("\t")[0]: row.split("\t")[2] for row in page.locator("#rates tbody tr").all_inner_texts()}
    assert rows == {file.path.name: f"{file.replaced:,}" for file in summary.files}
    assert "stuck values at 0 and 255" in page.inner_text(".learnt")
    assert page.locator(".example").count() == 3
    assert page.locator(".zoom").count() >= 3

    before, after, removed = (shade(page.locator(f"img.{name}").first) for name in ("before", "after", "removed"))
    assert np.abs(np.diff(after)).mean() < 0.6 * np.abs(np.diff(before)).mean()
    assert np.mean(removed > 20) == pytest.approx(0.1, abs=0.03)

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_report_copes_with_flat_missing_and_tiny_frames(page, tmp_path):
    (root := tmp_path / "raw").mkdir()
    np.save(root / "flat.npy", np.ones((100, 100)))
    np.save(root / "void.npy", np.full((100, 100), np.inf))
    np.save(root / "bands.npy", np.ones((1, 1, 1, 5), np.int16))
    clean_files(root, tmp_path / "out", report=tmp_path / "report.html", max_iter=3)
    page.goto((tmp_path / "report.html").as_uri())
    assert "replaced 0 of 20,005" in page.inner_text("#summary")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 3 * 3 + 2


def test_the_table_report_shows_bad_cells_and_unusual_rows(page, tmp_path):
    rng = np.random.default_rng(0)
    X = (50 + 5 * rng.normal(size=(100, 1)) + rng.normal(size=(100, 4))).round(2)
    X[7, 1], X[20] = 500, (900, -900, 700, -700)
    with (source := tmp_path / f"{MARKUP}.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["a", MARKUP, "c", "d"], *X.tolist()])
    clean_table_file(source, tmp_path / "out.csv", report=(report := tmp_path / "report.html"))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())

    assert requests == [report.as_uri()]
    assert page.title() == f"unspeck: {source.name}"
    assert page.locator("img").count() == 0
    row, column, found, suggested, _ = page.locator("#changes tbody tr:first-child td").all_inner_texts()
    assert (row, column, found) == ("9", MARKUP, "500")
    assert float(suggested) == np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)[7, 1]
    assert page.locator("#unusual td").first.inner_text() == "22"

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
