"""The current manual runs, and covers the public names."""

import re
from pathlib import Path

import pytest

import patchprior
from tests.manual_examples import run_examples, select_pages_with_examples

ROOT = Path(__file__).parents[1]
PAGES = select_pages_with_examples([ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_manual_examples_run_without_error(page, request):
    run_examples(page, request)


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [name for name in patchprior.__all__ if not re.search(rf"`{name}\b", manual)] == []
