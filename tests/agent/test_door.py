import asyncio
import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from stoker.door import ask_admission
from stoker.errors import NotPermitted, StokerError, Unavailable
from stoker.layout import Layout
from stoker.sockets import connect_to
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker.trust.scope import Scope
from stoker_agent.door import open_door
from stoker_cli.admin.processes import command_servers
from stoker_cli.links import install_commands
from tests.support.cluster import as_user, is_running, kill, need_launcher, wait_until

ME = pwd.getpwuid(os.geteuid()).pw_name


@pytest.fixture
def layout():
    # Open to other users, and too long for the address of a socket.
    home = Path(tempfile.mkdtemp(prefix="stoker-test-" + "long" * 30))
    home.chmod(0o755)
    layout = Layout(home)
    yield layout
    for pid in command_servers(layout):
        kill(pid)
    shutil.rmtree(home)


@pytest.fixture
def commands(layout):
    need_launcher()
    install_commands(layout)


def door(layout, scope):
    authority, key = Authority.open(layout.controller), signing.new_key()
    certificate = authority.certify_node(signing.public_pem(key), scope)
    identity = NodeIdentity(signing.key_pem(key), certificate, authority.certificate_pem, "127.0.0.1:7817", "")
    return open_door(layout, identity)


def with_doors(layout, scopes, visit):
    async def main():
        async with contextlib.AsyncExitStack() as doors:
            for scope in scopes:
                await doors.enter_async_context(door(layout, scope))
            return await visit()

    return asyncio.run(main())


async def version(layout, **options):
    command = [layout.bin / "sbatch", "--version"]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, cwd="/", **options)


def test_the_credential_names_whom_the_kernel_names(layout):
    admission = with_doors(layout, [Scope("n1", trusted=True)], lambda: ask_admission(layout))
    credential, scope = Authority.open(layout.controller).check_credential(admission.credential)
    assert (credential.user.name, credential.user.uid, scope.node) == (ME, os.geteuid(), "n1")
    assert admission.controller_address == "127.0.0.1:7817"


def test_a_user_outside_the_scope_is_refused_unless_another_door_covers_them(layout):
    theirs, ours = Scope("a", owner="somebody"), Scope("b", owner=ME)
    with pytest.raises(NotPermitted, match=f"node a serves only somebody, not {ME}"):
        with_doors(layout, [theirs], lambda: ask_admission(layout))
    assert with_doors(layout, [theirs, ours], lambda: ask_admission(layout)).credential


def test_a_closed_door_is_worth_waiting_for_but_a_missing_cluster_is_not(layout):
    with pytest.raises(StokerError, match="stoker up") as absent:
        asyncio.run(ask_admission(layout))
    assert not isinstance(absent.value, Unavailable)
    with_doors(layout, [Scope("n1")], lambda: asyncio.sleep(0))
    with pytest.raises(Unavailable):
        asyncio.run(ask_admission(layout))


def test_nonsense_and_silence_hold_nobody_up(layout):
    async def visit():
        with connect_to(layout.door("n1")), connect_to(layout.door("n1")) as babbler:
            babbler.send(b"\xff" * 1000)
            return await ask_admission(layout)

    assert with_doors(layout, [Scope("n1", trusted=True)], visit).credential


def test_callers_at_once_share_one_server_which_outlives_the_door(layout, commands):
    scopes = [Scope("n1", trusted=True), Scope("n2", trusted=True)]
    results = with_doors(layout, scopes, lambda: asyncio.gather(*(version(layout) for _ in range(4))))
    assert {(result.stdout[:6], result.stderr) for result in results} == {("slurm ", "")}
    [server] = command_servers(layout)
    assert psutil.Process(server).ppid() != os.getpid()
    assert asyncio.run(version(layout)).returncode == 0


def test_the_launcher_passes_a_refusal_on(layout, commands):
    result = with_doors(layout, [Scope("n1", owner="somebody")], lambda: version(layout))
    assert result.stderr == f"sbatch: error: Access/permission denied: node n1 serves only somebody, not {ME}\n"


def test_another_users_server_is_theirs_and_has_nothing_of_the_agents(layout, commands, other_user, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "1")
    result = with_doors(layout, [Scope("n1")], lambda: version(layout, **as_user(other_user)))
    assert (result.returncode, result.stderr) == (0, "")
    [server] = map(psutil.Process, command_servers(layout))
    account = pwd.getpwnam(other_user)
    assert (set(server.uids()), set(server.gids())) == ({account.pw_uid}, {account.pw_gid})
    assert "AGENT_SECRET" not in server.environ()
    assert layout.user_run(account.pw_uid).stat().st_mode & 0o777 == 0o700


def test_a_server_that_cannot_start_says_why(layout, commands):
    (layout.user_run(os.geteuid()) / "starting.lock").mkdir(parents=True)
    result = with_doors(layout, [Scope("n1", trusted=True)], lambda: version(layout))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot start your command server" in result.stderr
    assert "Is a directory" in result.stderr


def test_an_upgrade_brings_a_new_server_and_the_old_one_leaves(layout, commands):
    async def visit():
        await version(layout)
        [old] = command_servers(layout)
        layout.build.unlink()
        layout.build.symlink_to("newer")
        assert (await version(layout)).returncode == 0
        return old

    old = with_doors(layout, [Scope("n1", trusted=True)], visit)
    wait_until(lambda: not is_running(old), "the old server to leave")
    assert len(command_servers(layout)) == 1
