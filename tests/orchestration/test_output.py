"""Tables, and the generated reference pages."""

from pathlib import Path

import pytest

from ghostfleet.cli.output import print_table
from ghostfleet.reference import PAGE_RENDERERS


def test_table_prints_cells_verbatim_when_piped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    long_message = "[bold]not markup[/] :taxi: " + "word " * 100 + "end"
    print_table([("ok", "short"), ("problem", long_message)], has_status_column=True)
    assert capsys.readouterr().out == f"ok       short\nproblem  {long_message}\n"


def test_table_aligns_numeric_columns_on_the_right(capsys):
    print_table([("a", "1"), ("b", "100")], headers=("Name", "Count"), numeric_columns=(1,))
    assert capsys.readouterr().out == "Name  Count\na         1\nb       100\n"


@pytest.mark.parametrize("page", PAGE_RENDERERS)
def test_reference_page_is_current(page):
    committed_text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    remedy = f"run `python -m ghostfleet.reference {page} > docs/{page}.md`"
    assert committed_text == PAGE_RENDERERS[page](), remedy
