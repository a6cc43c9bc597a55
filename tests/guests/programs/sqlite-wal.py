# SQLite with a write-ahead log, whose index is memory that processes share.
# test: needs SHARED_MEMORY
import sqlite3
import subprocess

database = sqlite3.connect("test.db", isolation_level=None)
print(database.execute("pragma journal_mode = wal").fetchone())
database.execute("create table t as select 1 as value")


def count():
    return database.execute("select count(*) from t").fetchone()[0]


database.execute("begin")
assert count() == 1
subprocess.run(["sqlite3", "test.db", "insert into t select value from generate_series(1, 5000)"], check=True)
assert count() == 1, "a reader keeps its snapshot"
database.execute("commit")
assert count() == 5001
print(database.execute("pragma integrity_check").fetchone())
