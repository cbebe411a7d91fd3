"""Volumes without a container: a real holder, and tasks of a real keeper that join it."""

import marshal
import os
import pwd
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from stoker_agent.accounts import own_account
from stoker_agent.containers.plans import for_volumes
from stoker_agent.keeper.protocol import Account, Bind, Sandbox, Stop
from tests.support.cluster import wait_until
from tests.support.keeper import Keeper


class Stage:
    def __init__(self, account):
        self.account = account
        self.home = Path(tempfile.mkdtemp(prefix="stoker-test-"))
        self.home.chmod(0o755)
        self.keeper = Keeper(self.home)
        self.data, self.work = self.home / "data", self.home / "work"
        for folder in (self.data, self.work):
            folder.mkdir()
            os.chown(folder, account.uid, account.gid)
        (self.data / "file").write_text("data\n")

    def hold(self, *binds):
        """The sandbox, or why there is none."""
        (self.home / "plan").write_bytes(marshal.dumps(for_volumes(list(binds))))
        command = [sys.executable, "-m", "stoker_agent.holder", str(self.home / "plan")]
        self.keeper.launch(command, key="holder", account=self.account)
        said = self.keeper.attach("holder").until(lambda reader: reader.stdout or reader.last.finished)
        if not said.stdout:
            return said.stderr.decode()
        pid, *descriptors = said.stdout.decode().split()
        return Sandbox([f"/proc/{pid}/fd/{number}" for number in descriptors], [bind.target for bind in binds])

    def run(self, sandbox, script, **options):
        self.keeper.launch(script, account=self.account, sandbox=sandbox, **options)
        reader = self.keeper.attach().to_the_end()
        assert self.keeper.outcome().exits == [[0, 0]], reader.stderr
        return reader.stdout.decode().split()


@pytest.fixture(params=["own user", "other user"])
def stage(request):
    account = own_account()
    if request.param == "other user":
        user = pwd.getpwnam(request.getfixturevalue("other_user"))
        account = Account(user.pw_name, user.pw_uid, user.pw_gid, [user.pw_gid], "/", "")
    made = Stage(account)
    yield made
    made.keeper.close()
    shutil.rmtree(made.home)


def test_targets_that_the_host_lacks_appear_for_the_job_alone(stage):
    top, mounted = f"/{stage.home.name}", f"/mnt/{stage.home.name}"
    data = str(stage.data)
    sandbox = stage.hold(Bind(data, f"{top}/a/b"), Bind(data, f"{mounted}/rw"), Bind(data, f"{mounted}/ro", True))
    script = f"""set -e; id -u; cat {top}/a/b/file; echo new >{mounted}/rw/made; cat {mounted}/ro/made
        for lost in {mounted}/ro/no {mounted}/no /no; do if touch $lost; then exit 1; fi; done
        ls /etc/passwd; echo host >{stage.work}/out"""
    assert stage.run(sandbox, script) == [str(stage.account.uid), "data", "new", "/etc/passwd"]
    assert (stage.work / "out").read_text() == "host\n"
    assert not os.path.lexists(top)
    assert not os.path.lexists(mounted)


def test_a_folder_that_the_user_writes_to_stays_the_real_one(stage):
    sandbox = stage.hold(Bind(str(stage.data), f"{stage.work}/data"))
    assert stage.run(sandbox, "cat data/file; echo kept >beside", directory=str(stage.work)) == ["data"]
    assert (stage.work / "beside").read_text() == "kept\n"
    assert list((stage.work / "data").iterdir()) == []


def test_a_log_under_a_target_is_in_the_volume_to_its_last_line(stage):
    target = f"/mnt/{stage.home.name}"
    sandbox = stage.hold(Bind(str(stage.data), target))
    streams = {"input": f"{target}/file", "output": f"{stage.work}/out", "error": f"{target}/logs/err"}
    options = {"account": stage.account, "sandbox": sandbox, "task": streams, "title": "JOB 7"}
    stage.keeper.launch("cat; echo ready >&2; exec sleep 600", **options)
    log = stage.data / "logs" / "err"
    wait_until(lambda: log.exists() and log.read_text(), "the task to start")
    stage.keeper.control.send(Stop("step", at_once=False, notice="WHY"))
    stage.keeper.outcome()
    assert (stage.work / "out").read_text() == "data\n"
    assert log.read_text().endswith("WHY ***\n")


def test_a_missing_source_is_named(stage):
    assert stage.hold(Bind("/no/such", "/mnt/x")) == "cannot mount /no/such: No such file or directory\n"
