"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import unspeck
from unspeck.cli.main import unspeck as command

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL):
        exec(example, {})
    assert [link for link in re.findall(r"]\((?!http|#)([^)#]+)", text) if not (page.parent / link).exists()] == []


def test_the_reference_names_every_public_name_and_verb():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in [*unspeck.__all__, *unspeck.baselines.__all__] if f"`{name}`" not in text] == []
    assert [verb for verb in command.commands if f"`unspeck {verb}" not in text] == []


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in text] == []
