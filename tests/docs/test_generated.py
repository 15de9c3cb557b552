"""The manual's generated tables agree with the code."""

import pytest

from docs.generate import PAGES, TABLES, refreshed, tables


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_page_is_not_stale(path):
    page = path.read_text("utf-8")

    assert page == refreshed(page), "Run: make docs"
    assert [row[0] for rows in tables(page).values() for row in rows if not row[-1]] == [], "Describe these rows."


def test_each_table_is_in_one_page():
    assert sorted(name for path in PAGES for name in tables(path.read_text("utf-8"))) == sorted(TABLES)


def test_rows_follow_the_code_and_keep_what_was_written():
    top = "Before.\n\n<!-- generated: scopes -->\n| Scope | Allows |\n|---|---|\n"

    page = refreshed(top + "| `gone` | Nothing |\n| `read` | This \\| that |\n\nAfter.\n")

    rows = dict(tables(page)["scopes"])
    assert rows == {"`invoke`": "", "`manage`": "", "`observe`": "", "`read`": "This \\| that"}
    assert page.startswith(top)
    assert page.endswith("|\n\nAfter.\n")
