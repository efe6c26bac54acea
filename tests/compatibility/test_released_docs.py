"""The examples in the user documentation of release 0.1.0 run against the current code."""

import shutil

import pytest

from tests.doc_examples import exclude_blocks, parse_blocks, run_blocks

pytestmark = pytest.mark.external

MANUAL_TOPICS = "algorithms choosing cli integrations protocol report sdk server spaces tune wing"
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in MANUAL_TOPICS.split())]


@pytest.mark.parametrize("page", PAGES)
def test_released_examples_run(page, release_directory, tmp_path):
    for name in "examples", "proto":  # The release's packages are not copied, since they would shadow the current ones.
        shutil.copytree(release_directory / name, tmp_path / name)
    blocks = exclude_blocks(parse_blocks((release_directory / page).read_text("utf-8")), "slow")
    assert blocks
    run_blocks(page, blocks, tmp_path)
