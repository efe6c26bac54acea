"""Runs the examples of the README and the manual, each page in a copy of the project. See doc_examples.py."""

import os
import shutil
from pathlib import Path

import pytest

from tests.doc_examples import exclude_blocks, parse_blocks, run_blocks

REPOSITORY_ROOT = Path(__file__).parents[1]
IGNORED_FILES = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "dist", "*.db*", "loglip-runs")


def find_pages(root):
    return ["README.md", *sorted(path.relative_to(root).as_posix() for path in root.glob("docs/**/*.md"))]


def generate_cases():
    """Yield each page that has examples. Only the README's are in `make test`, which must stay fast."""
    for page in find_pages(REPOSITORY_ROOT):
        blocks = parse_blocks((REPOSITORY_ROOT / page).read_text("utf-8"))
        if not os.environ.get("SLOW_DOCS"):
            blocks = exclude_blocks(blocks, "slow")
        if blocks:
            is_fast = page == "README.md" and exclude_blocks(blocks, "external") == blocks
            yield pytest.param(page, blocks, id=page, marks=() if is_fast else pytest.mark.external)


@pytest.mark.parametrize(("page", "blocks"), list(generate_cases()))
def test_examples_run(page, blocks, tmp_path):
    run_blocks(page, blocks, shutil.copytree(REPOSITORY_ROOT, tmp_path / "loglip", ignore=IGNORED_FILES))


def test_pages_in_subdirectories_are_found(tmp_path):
    pages = ["docs/a.md", "docs/b/c/d.md"]
    (tmp_path / "docs/b/c").mkdir(parents=True)
    for page in pages:
        (tmp_path / page).touch()
    assert find_pages(tmp_path) == ["README.md", *pages]


@pytest.mark.parametrize("failing", ["```python\nassert x == 2\n```", "- a\n\n  ```sh\n  false | cat\n  true\n  ```"])
def test_failing_example_is_reported_with_its_line_number(failing, tmp_path):
    markdown = f"<!-- not run: no -->\n```sh\nfalse\n```\n\n```python\nx = 1\n```\n\n{failing}\n"
    with pytest.raises(AssertionError, match=r"page:1\d failed"):
        run_blocks("page", parse_blocks(markdown), tmp_path)
