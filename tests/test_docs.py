"""The manual's examples run as written."""

import re
from contextlib import nullcontext
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesmix as bm

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    """Each block after enough empty lines for a traceback to cite the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, flags=re.M | re.S)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    names = {"__name__": "__main__"}
    try:
        for block in python_blocks(page):
            # An example that draws a warning says so to its reader.
            with pytest.warns(bm.BayesmixWarning) if "# warns" in block else nullcontext():
                exec(compile(block, str(page), "exec"), names)
    finally:
        plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.M)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def test_links_lead_to_files_and_headings():
    broken = [
        (page.name, target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8"))
        if not (linked := page.parent / (target or page.name)).exists()
        or (anchor and anchor not in anchors(linked))
    ]
    assert not broken
