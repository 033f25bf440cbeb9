"""Programs that follow the manual of release 0.1.0 keep working. The files in `manual/` are never edited."""

from pathlib import Path

import pytest

import patchprior
from tests.manual_examples import run_examples

MANUAL_DIRECTORY = Path(__file__).with_name("manual")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", sorted(MANUAL_DIRECTORY.glob("*.md.txt")), ids=lambda page: page.name.split(".")[0])
def test_released_examples_run(page, request):
    run_examples(page, request)


def test_released_public_names_exist():
    released_names = (MANUAL_DIRECTORY / "public-names.txt").read_text().split()

    assert [name for name in released_names if name not in patchprior.__all__ or not hasattr(patchprior, name)] == []
