"""The `command` provider with real scripts, and what both providers refuse."""

import asyncio
import random
import subprocess
import sys

import pytest

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers.bootstrap import Bootstrap
from stoker_scheduler.providers.command import CommandProvider, read_listing
from stoker_scheduler.providers.interface import Site
from stoker_scheduler.providers.ssh import SshProvider
from tests.support.cluster import is_running, wait_until

TOKEN = "a-token-that-is-secret"


@pytest.fixture
def site(tmp_path):
    return Site("lab", Layout(tmp_path))


@pytest.fixture
def scripted(tmp_path, site):
    def provider(options=(), **scripts):
        for name, body in ({"create": "", "delete": "", "list": ""} | scripts).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return CommandProvider(PoolSpec(name="burst", options={"scripts": str(tmp_path), **dict(options)}), site)

    return provider


def failure_of(call):
    with pytest.raises(StokerError) as failure:
        asyncio.run(call)
    return str(failure.value)


def test_create_gets_the_token_on_stdin_and_in_a_private_boot_script_only(tmp_path, scripted):
    create = (
        'cat >token; echo "$@" $STOKER_CLUSTER $STOKER_POOL $ZONE >told; env >env; cp -p "$STOKER_BOOT_SCRIPT" boot'
    )
    asyncio.run(scripted({"ZONE": "north"}, create=create).create("burst-1", TOKEN))
    assert [(tmp_path / name).read_text() for name in ("token", "told")] == [TOKEN, "burst-1 lab burst north\n"]
    assert TOKEN not in (tmp_path / "env").read_text()
    assert (TOKEN in (tmp_path / "boot").read_text(), (tmp_path / "boot").stat().st_mode & 0o77) == (True, 0)
    assert not list(tmp_path.glob("controller/.boot*"))


@pytest.mark.parametrize(
    ("script", "trouble"),
    [
        ('echo first >&2; echo "no quota for $(cat)" >&2; exit 3', "exited with status 3: no quota for TOKEN"),
        (r"printf '\033[2J\377'; exit 1", r"exited with status 1: ?[2J\xff"),
        ("kill -9 $$", "was killed by signal 9"),
        ("yes", "was stopped for printing over 8 MB"),
        ("yes >&2", "was stopped for printing over 8 MB"),
    ],
)
def test_a_script_that_fails_or_floods_says_how(scripted, script, trouble):
    assert failure_of(scripted(create=script).create("burst-1", TOKEN)) == f"the create script for burst-1 {trouble}"


def test_a_script_that_is_missing_is_named(tmp_path, scripted):
    provider = scripted()
    (tmp_path / "list").unlink()
    assert failure_of(provider.list()) == f"the list script cannot be run: {tmp_path}/list: No such file or directory"


def test_a_new_pool_is_refused_for_a_file_that_its_options_name_in_vain(tmp_path, site, scripted):
    provider, absent = scripted(), str(tmp_path / "absent")
    provider.check_files()
    with pytest.raises(StokerError, match=f"notice names {absent}, and the controller finds no such file"):
        scripted({"notice": absent}).check_files()
    with pytest.raises(StokerError, match=f"key names {absent}"):
        SshProvider(PoolSpec(node_names=["n1"], options={"key": absent}), site).check_files()
    (tmp_path / "list").chmod(0o644)
    with pytest.raises(StokerError, match=r"list script .*chmod"):
        provider.check_files()
    (tmp_path / "delete").unlink()
    with pytest.raises(StokerError, match=r"delete script .* finds no such file"):
        provider.check_files()


def test_a_script_that_hangs_is_killed_with_all_that_it_started(tmp_path, scripted):
    async def give_up():
        call = asyncio.create_task(scripted(delete="sleep 600 & echo $$ $! >draft; mv draft pids; wait").delete("b"))
        await asyncio.to_thread(wait_until, (tmp_path / "pids").exists)
        call.cancel()
        await asyncio.wait([call])

    asyncio.run(give_up())
    wait_until(lambda: not any(is_running(int(pid)) for pid in (tmp_path / "pids").read_text().split()))


def test_a_script_is_killed_with_all_that_it_started_when_the_controller_is(tmp_path):
    # More than a pipe holds, so that it goes on only once it is being followed.
    script = "head -c 2000000 /dev/zero; sleep 600 & echo $! >new; mv new pid; wait"
    code = f"import asyncio, stoker.programs as p; asyncio.run(p.run(['sh', '-c', {script!r}], 'it'))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as controller:
        wait_until((tmp_path / "pid").exists)
        controller.kill()
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_script_that_succeeds_may_leave_a_daemon_that_goes_on_printing(tmp_path, scripted):
    daemon = "(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch done) &"
    asyncio.run(scripted(create=daemon).create("burst-1", TOKEN))
    (tmp_path / "go").touch()
    wait_until((tmp_path / "done").exists)


def test_a_list_is_names_with_the_seconds_of_any_notice():
    assert read_listing(b"\xef\xbb\xbfburst-1\r\n\r\n  burst-2\t90 \nburst-2") == {"burst-1": None, "burst-2": 90}


@pytest.mark.parametrize("output", [b"<html>", b"burst-1\nError: denied", b"burst-1 soon", b"burst-1 -5", b"\xff\0"])
def test_nonsense_spoils_a_list(output):
    with pytest.raises(StokerError, match=r"the list script printed '.*', and not a node's name"):
        read_listing(output)


def test_any_list_is_read_or_refused_in_one_line():
    chance = random.Random(1)
    for _ in range(2000):
        try:
            listing = read_listing(bytes(chance.choices(b"b-1. 9\n\r\xff\x1be", k=chance.randrange(12))))
        except StokerError as refusal:
            assert str(refusal).isprintable()
        else:
            assert all(name.isprintable() and (seconds or 0) >= 0 for name, seconds in listing.items())


def test_slurms_two_programs_are_enough(site):
    spec = PoolSpec(options={"ResumeProgram": "/bin/true", "SuspendProgram": "/bin/false"})
    provider = CommandProvider(spec, site)
    asyncio.run(provider.create("cloud1", TOKEN))
    assert asyncio.run(provider.list()) is None
    assert failure_of(provider.delete("cloud1")) == "the delete script for cloud1 exited with status 1"


@pytest.mark.parametrize(
    ("kind", "options", "refusal"),
    [
        (CommandProvider, {}, "needs --option create=PROGRAM"),
        (CommandProvider, {"scripts": "here"}, "needs an absolute path"),
        (CommandProvider, {"script": "/s"}, "did you mean scripts"),
        (CommandProvider, {"scripts": "/s", "key": "/k"}, "needs --option join=ssh"),
        (CommandProvider, {"create": "/c", "ResumeProgram": "/r"}, "give one of them"),
        (SshProvider, {"port": "ssh"}, "needs a number"),
        (SshProvider, {"user": "a\nb"}, "of one line"),
        (SshProvider, {"knownhosts": "/k"}, "did you mean known_hosts"),
    ],
)
def test_bad_options_are_refused(site, kind, options, refusal):
    with pytest.raises(StokerError, match=refusal):
        kind(PoolSpec(options=options, node_names=["n1"]), site)


def test_a_machine_is_never_set_up_or_cleaned_in_a_folder_of_anothers(tmp_path, site):
    scripts = Bootstrap(PoolSpec(name="burst"), site, {"dir": str(tmp_path)})
    (theirs := tmp_path / "stoker-n1" / "thesis").mkdir(parents=True)
    joined = subprocess.run("sh", input=asyncio.run(scripts.joining("n1", TOKEN)), capture_output=True)
    assert (joined.returncode, b"is in use, and not by this pool" in joined.stderr) == (1, True)
    subprocess.run("sh", input=scripts.leaving("n1"), check=True)
    assert list(theirs.parent.iterdir()) == [theirs]


def test_a_set_up_script_from_windows_runs_and_its_failure_is_told(tmp_path, site):
    spec = PoolSpec(name="burst", setup_script=b'\xef\xbb\xbf#!/bin/sh\r\necho "it\'s $STOKER_NODE"\r\nexit 4\r\n')
    scripts = Bootstrap(spec, site, {"dir": str(tmp_path / "a b")})
    joined = subprocess.run("sh", input=asyncio.run(scripts.joining("n1", TOKEN)), capture_output=True)
    assert joined.stderr == b"the set-up script exited with status 4: it's n1\n"
    subprocess.run("sh", input=scripts.leaving("n1"), check=True)
    assert not list((tmp_path / "a b").iterdir())
