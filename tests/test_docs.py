"""The Python examples of the README and the docs run as they are written, and the pages' links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from served.stand_in import StandIn

from lm_eval_causal.report.wording.verdict import WORDINGS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)

SERVER_IN_THE_DOCS = "http://127.0.0.1:8000"
SMALLER_MODELS = {"google/flan-t5-base": "google/flan-t5-small"}


def has_examples(page):
    return PYTHON_BLOCK.search(page.read_text("utf-8")) is not None


def prose(page):
    return ANY_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))}


@pytest.fixture
def server_address(tiny_folder):
    server = StandIn("sglang", tiny_folder)
    yield server.address
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, server_address, tmp_path, monkeypatch, capsys):
    """They run in order and share their names, in a folder whose `runs/` holds a stored run."""
    shutil.copytree(ROOT / "tests/fixtures/v2/score", tmp_path / "runs/earlier")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        code = block[1].replace(SERVER_IN_THE_DOCS, server_address)
        for model, smaller in SMALLER_MODELS.items():
            code = code.replace(model, smaller)
        lines_above = text.count("\n", 0, block.start(1))  # so that a traceback names the page's own line
        exec(compile("\n" * lines_above + code, page, "exec"), namespace)

        printed = capsys.readouterr().out
        for promised in re.findall(r"^print\(.*\)  # (.+)$", code, re.MULTILINE):
            assert promised in printed, "a comment after print() gives what it prints"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for file, anchor in LOCAL_LINK.findall(prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_manual_names_every_question_that_a_card_asks():
    text = (ROOT / "docs/reports.md").read_text("utf-8")
    kinds = [kind for kind, wording in WORDINGS.items() if wording.style != "warning" and not kind.startswith("probe_")]
    assert [kind for kind in kinds if f"`{kind}`" not in text] == []
