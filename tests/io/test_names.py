"""Name matching."""

import unicodedata
from pathlib import Path

import pytest

from fastmnl.io.names import Names
from tests.io.sample_tables import CLEAN, NAMES


def test_names_match_after_unicode_normalization(cli):
    Path("catalog.csv").write_text(unicodedata.normalize("NFD", CLEAN).replace(" ", "\xa0"), "utf-8")
    assert cli("optimize", "catalog.csv", "--exclude", "Café crème", as_json=True)["items"] == NAMES[1:]


@pytest.mark.parametrize("name", ["ASSAM", "\uff21\uff53\uff53\uff41\uff4d"])
def test_suggestion_ignores_case_and_width(name):
    assert Names(["Matcha", "Assam"]).format_suggestion(name) == "; did you mean 'Assam'?"
