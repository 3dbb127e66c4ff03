"""The relative links and anchors of the Markdown pages."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchor of each heading, by GitHub's rule."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings]


def find_dead_links(page):
    dead_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            dead_links.append(link)
    return dead_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_has_no_dead_link(page):
    assert find_dead_links(page) == []


def test_missing_file_and_missing_anchor_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `fit` --json, again\n```sh\n# comment\n```\n"
        "[a](#fit---json-again) [b](page.md#comment) ![c](absent.gif) [d](https://example.com/#e)"
    )
    assert find_dead_links(page) == ["page.md#comment", "absent.gif"]
