"""What is particular to `qdrant-edge:`. The contract suite has the rest."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest

from magic_vdb import Migration, SettingsError
from magic_vdb.connector.database import open_database
from magic_vdb_edge import folder
from tests import data
from tests.rigs.namespace import ROOT
from tests.stored import store

WRITER = """
import sys
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import open_database
from magic_vdb.connector.page import Page
from tests import data
database = open_database(sys.argv[1])
found = database.describe("c")
for key in range(1, 10**6):
    database.write(Collection(found, found.manifest), [Page(key, {"page": data.page(key)})])
    print(key, flush=True)
"""


def test_one_process_has_the_folder_and_a_kill_loses_no_page_that_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_SECONDS", 0.1)
    store(address := f"qdrant-edge:{tmp_path}", "c", "page", [data.page(0)])
    with Migration(address, "c") as migration:
        migration.migrate()
    with subprocess.Popen([sys.executable, "-c", WRITER, address], cwd=ROOT, stdout=subprocess.PIPE) as writer:
        for _ in range(20):
            writer.stdout.readline()
        with pytest.raises(SettingsError, match="another process has"):
            open_database(address)
        writer.send_signal(signal.SIGKILL)
        acknowledged = 21 + len(writer.stdout.readlines())
    with Migration(address, "c") as migration:
        report = migration.verify()
    assert (report.ok, report.pages - acknowledged in (0, 1)) == (True, True)


@pytest.mark.parametrize("name", ["../out", ".hidden", "", "a/b", "notes"])
def test_a_name_stays_inside_the_folder_and_takes_nothing_that_is_there(tmp_path, name):
    (tmp_path / "store" / "notes").mkdir(parents=True)
    with closing(open_database(f"qdrant-edge:{tmp_path}/store")) as database:
        with pytest.raises(SettingsError, match=r"name is that of a folder|is no collection"):
            database.create(name, {}, {"a": "b"}, None)
        database.drop("notes")
    with pytest.raises(SettingsError, match="closed"):
        database.names()
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["store", ".lock", "notes"]


def test_a_store_of_local_mode_is_told_apart(tmp_path):
    store(f"qdrant:{tmp_path}", "c", "page", [data.page(0)])
    with pytest.raises(SettingsError, match="a store of `qdrant:`"):
        open_database(f"qdrant-edge:{tmp_path}")
