"""Backing a live cluster up, and restoring it at another address."""

import io
import sqlite3
import tarfile
from contextlib import closing

import pytest

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker_protos.access_pb2 import ADMIN, Member, Token
from stoker_scheduler import backup
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store.database import Store
from tests.support.cluster import STOKER, wait_until
from tests.support.operations import TWO_NODES, assert_refused, audited, await_entry, until


@pytest.mark.timeout(300)
def test_the_nodes_follow_a_restored_controller_and_their_jobs_go_on(make_cluster):
    new, old = make_cluster(start=False), make_cluster(config=f"# An admin's note.\n{TWO_NODES}")
    file = old.work / "backup.tar.gz"
    history = old.submit("--wait", "--wrap", "true")
    lasting = old.submit("-N2", "--wrap", f"srun -l sh -c 'echo began; {until('stop')}'; exit 3")
    ending = old.submit("--wrap", f"echo ran; {until('end')}")
    dependent = old.submit(f"--dependency={ending}", "--wrap", "echo ran")
    wait_until(lambda: old.log(lasting).count("began") == 2 and old.log(ending), "the jobs")
    old.run(STOKER, "backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert audited(old)[-1] == ("Backup", True)

    # The cluster goes on: jobs end, another begins, and the controller's epoch rises.
    (old.work / "end").touch()
    old.finish(dependent)
    later = old.submit("-N2", "--wrap", f"echo began; {until('stop')}; srun echo step; exit 4")
    wait_until(lambda: old.log(later), "the later job")
    for _ in range(2):
        old.kill_controller()
        old.up()

    assert_refused(new.run(STOKER, "restore", file, "--final", check=False), "it is not final")
    said = new.out(STOKER, "restore", file, "--host", "127.0.0.2")
    assert "Held 1 waiting job" in said and "Nodes: n[1-2]" in said
    assert new.layout.config.stat().st_mode & 0o077 == 0
    assert new.layout.config.read_text().startswith("# An admin's note.")
    with new.layout.controller_log.open("a") as log:
        new.start(STOKER, "controller", stderr=log)
    await_entry(old.layout.agent_log("n1"), "the present one still answers")
    old.kill_controller()
    # Its machine is now only two nodes.
    old.layout.controller_pid.unlink()
    for node in old.nodes:
        await_entry(new.layout.controller_log, f"node {node} connected")
        assert NodeIdentity.load(old.layout.node_identity(node)).controller_address.startswith("127.0.0.2:")

    old.environ["STOKER_PATIENCE"] = "60"
    assert old.finish(ending) == "NODE_FAIL"
    assert [old.state(job) for job in (history, lasting, later, dependent)] == [
        "COMPLETED",
        *["RUNNING"] * 2,
        "PENDING",
    ]
    (old.work / "stop").touch()
    assert [old.finish(job) for job in (lasting, later)] == ["FAILED"] * 2
    assert old.out("sacct", "-nPX", "-o", "ExitCode", "-j", f"{lasting},{later}").split() == ["3:0", "4:0"]
    assert sorted(old.log(lasting).splitlines()) == ["0: began", "1: began"]
    assert [old.log(job) for job in (later, ending, dependent)] == ["began\nstep\nstep\n", "ran\n", "ran\n"]
    assert int(old.submit("--wait", "--wrap", "true")) > 1_000_000
    assert ("Restore", True) in audited(old)


@pytest.fixture
def source(tmp_path):
    """A controller's folder."""
    layout = Layout(tmp_path / "source")
    Authority.open(layout.controller)
    Store(layout.store).close()
    return layout


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return Layout(tmp_path / "target")


def restore(target, file, first_id=0):
    return backup.restore(target, file, "", first_id, is_final=False)


def test_a_backup_replaces_an_earlier_one_and_nothing_else(source, tmp_path):
    file = tmp_path / "backup"
    for _ in range(2):
        backup.back_up(source, file)
    file.write_text("a thesis")
    for occupied in (file, tmp_path, source.store):
        with pytest.raises(StokerError, match="is no backup"):
            backup.back_up(source, occupied)
    assert file.read_text() == "a thesis"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup", "source"]


@pytest.mark.parametrize("is_final", [False, True])
def test_only_a_final_backup_is_believed_about_tokens_and_admins(source, target, tmp_path, is_final):
    with closing(Store(source.store)) as store:
        eve, token = Member(name="eve", role=ADMIN), Token(id="stolen", expires_at=float("inf"))
        store.commit(Changes(members={eve.name: eve}, tokens={token.id: token}))
    backup.back_up(source, tmp_path / "backup")
    said = backup.restore(target, tmp_path / "backup", "", 0, is_final=is_final)
    with closing(Store(target.store)) as store:
        (token,) = store.load().tokens
    doubts = [bool(token.revoked_at), "Revoked 1 token" in said, "Admins and operators: eve" in said]
    assert doubts == [not is_final] * 3


def test_a_damaged_backup_restores_nothing(source, target, tmp_path):
    file = tmp_path / "backup"
    backup.back_up(source, file)
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (len(whole) // 2, len(whole) - 6)]
    for content in (b"", b"text", whole[: len(whole) // 2], whole[:-4], *flipped):
        file.write_bytes(content)
        with pytest.raises(StokerError, match="stoker backup"):
            restore(target, file)
        assert list(target.root.iterdir()) == []


def test_only_a_backups_own_files_are_taken_from_an_archive(source, target, tmp_path):
    with tarfile.open(tmp_path / "backup", "w") as archive:
        archive.add(source.controller, "./controller")
        archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
        link = tarfile.TarInfo("stoker.toml")
        link.type, link.linkname = tarfile.SYMTYPE, "../../outside"
        archive.addfile(link)
    restore(target, tmp_path / "backup")
    assert [path.name for path in target.root.iterdir()] == ["controller"]
    assert not (tmp_path / "outside").exists()


def test_a_restore_overwrites_no_controller_and_takes_no_newer_store(source, target, tmp_path):
    file = tmp_path / "backup"
    with closing(sqlite3.connect(source.store)) as store:
        store.execute("PRAGMA user_version = 999")
    backup.back_up(source, file)
    with pytest.raises(StokerError, match="move it away"):
        restore(source, file)
    with pytest.raises(StokerError, match="upgrade Stoker"):
        restore(target, file)
    assert list(target.root.iterdir()) == []
