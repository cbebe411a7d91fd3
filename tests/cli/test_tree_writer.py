"""What `stoker cp` makes of a node's entries."""

import os
import stat
from contextlib import closing

import pytest

from stoker.errors import StokerError
from stoker_cli.admin.tree_writer import TreeWriter
from stoker_protos.tasks_pb2 import TreePart


def entry(depth, name, kind, permissions=0o755, data=b"", **fields):
    return TreePart(entry={"depth": depth, "name": name, "mode": kind | permissions, **fields}, data=data)


TOP = entry(0, b"/whatever/the/node/says", stat.S_IFDIR)


def write(place, *parts, finish=True):
    with closing(TreeWriter(os.fsencode(place), 0o022)) as writer:
        for part in parts:
            writer.take(part)
        if finish:
            writer.finish()


@pytest.fixture
def outside(tmp_path):
    """A folder beside the copy, which must stay as it is."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "file").write_text("mine")
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "mine"}
    assert {path.name for path in tmp_path.iterdir()} <= {"outside", "copy"}


@pytest.mark.parametrize(
    ("depth", "name"), [(1, b".."), (1, b"."), (1, b""), (1, b"../outside/file"), (1, b"a\0b"), (3, b"a")]
)
def test_an_entry_with_no_place_is_refused(tmp_path, outside, depth, name):
    with pytest.raises(StokerError):
        write(tmp_path / "copy", TOP, entry(depth, name, stat.S_IFREG))


def test_a_link_is_copied_but_never_followed(tmp_path, outside):
    links = [
        entry(1, path.name.encode(), stat.S_IFLNK, link_target=bytes(path)) for path in (outside, outside / "file")
    ]
    write(tmp_path / "copy", TOP, *links)
    assert (tmp_path / "copy/file").readlink() == outside / "file"
    write(tmp_path / "copy", TOP, entry(1, b"file", stat.S_IFREG, data=b"theirs"))
    assert (tmp_path / "copy/file").read_text() == "theirs"
    with pytest.raises(StokerError, match="cannot write"):
        write(tmp_path / "copy", TOP, entry(1, b"outside", stat.S_IFDIR), entry(2, b"new", stat.S_IFREG))


def test_modes_lose_setuid_and_a_read_only_folder_is_still_filled(tmp_path):
    folder, file = entry(0, b"", stat.S_IFDIR, 0o555), entry(1, b"tool", stat.S_IFREG, 0o6777, b"a", modified_at=5)
    write(tmp_path / "copy", folder, file, TreePart(data=b"b"))
    tool = tmp_path / "copy/tool"
    assert (tool.read_text(), tool.stat().st_mode & 0o7777, tool.stat().st_mtime) == ("ab", 0o755, 5)
    assert tool.parent.stat().st_mode & 0o777 == 0o555


def test_a_transfer_that_is_cut_off_leaves_the_old_file(outside):
    write(outside / "file", entry(0, b"", stat.S_IFREG, data=b"half"), finish=False)


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StokerError, match="in the way"):
        write(tmp_path / "pipe", entry(0, b"", stat.S_IFREG))
