"""Files that the keeper reads, writes and removes for a user."""

import errno
import os
import subprocess

import pytest

from stoker_agent.accounts import own_account
from stoker_agent.keeper.protocol import Chunk, Finished, ReadFile, RemoveTree, WriteFile
from tests.support.cluster import need, need_root, wait_until


def read(keeper, path, offset=0):
    *chunks, (result, _) = keeper.connect(ReadFile(own_account(), str(path), offset)).incoming
    return b"".join(data for _, data in chunks), result.errno


def start_writing(keeper, path, overwrite=False):
    link = keeper.connect(WriteFile(own_account(), str(path), 0o4750, overwrite, modified_at=1000))
    return link, link.receive()


def remove(keeper, path):
    return keeper.connect(RemoveTree(own_account(), str(path))).receive()


def test_a_file_is_read_from_an_offset(keeper, tmp_path):
    content = os.urandom(3 << 20)
    (tmp_path / "file").write_bytes(content)
    assert read(keeper, tmp_path / "file", 5) == (content[5:], 0)
    assert read(keeper, tmp_path / "file", 2**63) == (b"", 0)
    assert read(keeper, tmp_path / "absent") == (b"", errno.ENOENT)


def test_only_a_regular_file_is_read(keeper, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, "/dev/zero", "/a\0b"):
        assert read(keeper, path) == (b"", errno.EINVAL)


def test_a_file_is_written_whole_and_replaced_only_on_request(keeper, tmp_path):
    link, _ = start_writing(keeper, tmp_path / "file")
    link.send(Chunk(), b"content")
    link.send(Chunk())
    assert link.receive() == Finished()
    status = (tmp_path / "file").stat()
    assert (status.st_mode & 0o7777, status.st_mtime) == (0o750, 1000)
    assert start_writing(keeper, tmp_path / "file")[1].errno == errno.EEXIST

    link, _ = start_writing(keeper, tmp_path / "file", overwrite=True)
    link.send(Chunk(), b"cut off")
    link.socket.close()
    wait_until(lambda: not list(tmp_path.glob(".sbcast-*")))
    assert (tmp_path / "file").read_bytes() == b"content"


def test_a_tree_is_removed_however_deep_or_locked_but_no_link_is_followed(keeper, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious" / "data").touch()
    keeper.launch(
        "mkdir -p tree/locked/inner && ln -s ../precious tree/link && chmod 0 tree/locked && cd tree"
        " && mkdir -p $(printf 'd/%.0s' {1..1100})"
    )
    assert keeper.outcome().exits == [[0, 0]]
    assert remove(keeper, tmp_path / "tree") == Finished()
    assert not (tmp_path / "tree").exists()
    assert (tmp_path / "precious" / "data").exists()


def test_removal_stops_at_a_mount(keeper, tmp_path):
    need_root()
    for name in ("dataset", "tree/mounted", "tree/plain"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "data").touch()
    if subprocess.run([need("mount"), "--bind", tmp_path / "dataset", tmp_path / "tree/mounted"]).returncode:
        pytest.skip("needs the right to mount")
    try:
        assert remove(keeper, tmp_path / "tree").errno == errno.ENOTEMPTY
        assert os.listdir(tmp_path / "tree") == ["mounted"]
        assert (tmp_path / "dataset" / "data").exists()
    finally:
        subprocess.run([need("umount"), tmp_path / "tree/mounted"], check=True)
