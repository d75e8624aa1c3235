"""Every example in the manual runs, every link leads somewhere, and every page is linked."""

import ast
import asyncio
import inspect
import re
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

from rmo_async.cli.config import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    tokens = MarkdownIt().parse(page.read_text())
    return [token for token in tokens if token.type == "fence" and token.info == language]


def links(page):
    """The path and the anchor of each link within the repository."""
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())


def pages_with(language):
    pages = [page for page in PAGES if language is None or blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in blocks(page, "python"):
        source = "\n" * (block.map[0] + 1) + block.content
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(outcome := eval(code, vars(module))):
            asyncio.run(outcome)


@pages_with("toml")
def test_settings_examples_load(page, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", page.read_text()):
        monkeypatch.setenv(name, "http://127.0.0.1:8000/v1")
    for block in blocks(page, "toml"):
        if not block.content.startswith("[project"):
            parse_config(block.content, tmp_path)


@pages_with(None)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_every_page_is_linked_from_another():
    linked = {(page.parent / path).resolve() for page in PAGES for path, _ in links(page)}
    assert {path.resolve() for path in ROOT.glob("docs/**/*.md")} <= linked


def test_the_changelog_opens_with_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == version
