import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from cachegate.local.sqlite import open_tables
from cachegate.storage.table import Key, Put, TableError
from tests.support.tables import FakeClock

COUNT = """
import pathlib, sys
from cachegate.local.sqlite import open_tables
from cachegate.storage.table import Add, Key
table = open_tables(pathlib.Path(sys.argv[1])).activity
for _ in range(300):
    table.write([Add(Key("shared"), {"n": 1})])
"""


def test_processes_that_start_together_share_one_folder(tmp_path):
    folder = tmp_path / "not yet" / "데이터?"
    processes = [subprocess.Popen([sys.executable, "-c", COUNT, folder]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert open_tables(folder).activity.get([Key("shared")]) == {Key("shared"): {"n": 1200}}


def test_expired_rows_are_purged_as_others_are_written(tmp_path):
    clock = FakeClock()
    table = open_tables(tmp_path, clock).activity
    for second in range(500):
        table.write([Put(Key(f"{second}-{n}"), {}, int(clock()) + 10) for n in range(10)])
        clock.advance(1)
    with closing(sqlite3.connect(tmp_path / "activity.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM items").fetchone() == (100,)


def test_tables_in_memory_share_nothing():
    first, second = open_tables(None), open_tables(None)
    first.activity.write([Put(Key("a"), {})])
    assert [len(table.query("a")) for table in (*first, *second)] == [0, 1, 0, 0]


def test_a_file_that_is_not_a_table_is_named(tmp_path):
    (tmp_path / "registry.sqlite").write_text("not a database, " * 100)
    with pytest.raises(TableError, match=r"registry\.sqlite: file is not a database"):
        open_tables(tmp_path)


@pytest.mark.parametrize("method", ["write", "transact"])
def test_erased_text_is_in_no_file_while_the_table_is_open(tmp_path, method):
    clock = FakeClock()
    table = open_tables(tmp_path, clock).activity
    table.write([Put(Key("a"), {"v": 1, "text": "periwinkle"})])
    getattr(table, method)([Put(Key("a"), {"v": 1}, int(clock()))])
    assert not [file for file in tmp_path.iterdir() if b"periwinkle" in file.read_bytes()]
