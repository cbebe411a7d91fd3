"""Pools over a real sshd, on hosts made of namespaces."""

import json
import shlex
import sys

import pytest

from tests.support.cluster import STOKER, missing, need, wait_until
from tests.support.hosts import CHECKOUT, Lab

ADMIN_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAdminAdminAdmin admin"
LOGIN = "--option key=/home/keys/pool --option known_hosts=/home/keys/known --option config=/dev/null"
SSHD = "/usr/sbin/sshd -f /dev/null -h /home/keys/$HOSTNAME -o PidFile=/run/sshd.pid -E /var/log/sshd.log"
# All that joining may change.
STATE = "ls -A /etc/systemd/system /etc/systemd/enabled /opt /usr/local/bin /var/lib"


@pytest.fixture(scope="module")
def machines():
    need("ssh")
    with Lab("head", "n1", "n2") as lab:
        head = lab["head"]
        if head.sh("test -x /usr/sbin/sshd", check=False).returncode:
            missing("sshd")
        head.sh("mkdir /home/keys; for name in pool n1 n2; do ssh-keygen -q -t ed25519 -N '' -f /home/keys/$name; done")
        head.sh("for node in n1 n2; do echo $node $(cat /home/keys/$node.pub); done >/home/keys/known")
        head.sh(f"echo {ADMIN_KEY} >/home/keys/admin.pub")
        head.sh("install -D -m 600 /home/keys/pool.pub ~ada/.ssh/authorized_keys; chown -R ada ~ada")
        for host in lab.hosts.values():
            # The hosts share /root with the machine that runs the tests.
            host.sh("sed -i '/^root:/s|:/root:|:/var/lib/root:|' /etc/passwd; mkdir -p /run/sshd /etc/systemd/enabled")
            host.sh("install -D -m 600 /home/keys/pool.pub /var/lib/root/.ssh/authorized_keys")
            host.provide_stoker()
        head.sh("deploy/install stoker controller --host head")
        head.sh("deploy/install $(stoker invite head --trusted)")
        lab["n1"].sh(SSHD)
        yield lab


@pytest.fixture
def lab(machines):
    yield machines
    print(machines.logs(), machines["head"].out("stoker pool list --json"), file=sys.stderr)


def await_trouble(head, pool):
    return wait_until(lambda: json.loads(head.out(f"stoker pool show {pool} --json"))["trouble"], "a trouble")


def delete(head, pool):
    head.sh(f"stoker pool delete {pool} --yes")
    wait_until(lambda: pool not in head.out("stoker pool list"), f"pool {pool} to go")


def test_a_machine_is_installed_joined_and_given_back_as_it_was(lab):
    head, n1 = lab["head"], lab["n1"]
    before = n1.out(f"{STATE}; cat ~root/.ssh/authorized_keys")
    head.write("/home/setup.sh", "echo $STOKER_NODE of $STOKER_POOL by $(id -un) >/run/set-up\n")
    head.sh(
        f"stoker pool create lab --provider ssh --nodes n1 --max 1 {LOGIN} --setup /home/setup.sh"
        f" --ssh-key /home/keys/admin.pub --option source={shlex.quote(str(CHECKOUT))}"
    )
    assert head.out("srun -p lab bash -c 'hostname; cat /run/set-up'", user="bob") == "n1\nn1 of lab by root"
    assert ADMIN_KEY in n1.out("cat ~root/.ssh/authorized_keys")
    n1.sh("systemctl is-active stoker-agent")
    head.sh("sbatch -p lab --wrap 'touch started; sleep 600'", user="bob")
    wait_until((lab.home / "bob" / "started").exists)

    delete(head, "lab")
    assert n1.out(f"{STATE}; cat ~root/.ssh/authorized_keys") == before
    assert not n1.processes("stoker_agent") + n1.processes("stoker_agent.keeper") + n1.processes("600")


def test_a_machine_whose_host_key_is_wrong_gets_nothing(lab):
    head = lab["head"]
    head.sh("echo n1 $(cat /home/keys/n2.pub) >/home/keys/wrong")
    logins = lab["n1"].out("grep -c Accepted /var/log/sshd.log || true")
    head.sh(f"stoker pool create wary --provider ssh --nodes n1 --size 1 {LOGIN.replace('/known ', '/wrong ')}")
    assert "the host key of n1 is unknown or has changed" in await_trouble(head, "wary")
    delete(head, "wary")
    assert lab["n1"].out("grep -c Accepted /var/log/sshd.log || true") == logins


def test_slurms_programs_wake_a_machine_which_then_joins_without_root(lab):
    head, n2 = lab["head"], lab["n2"]
    for name in ("resume", "suspend"):
        head.write(
            f"/home/{name}", f'#!/bin/sh\nfor n in $(scontrol show hostnames "$1"); do touch /home/{name}-$n; done'
        )
    head.sh(
        f"chmod +x /home/resume /home/suspend; stoker pool create cloud --provider command --nodes n2 --max 1 {LOGIN}"
        " --option ResumeProgram=/home/resume --option SuspendProgram=/home/suspend --option join=ssh"
        f" --owner ada --idle 1s --option stoker={shlex.quote(str(STOKER))}"
    )
    job = head.start("srun -p cloud bash -c 'echo $(id -un) on $(hostname)'", user="ada")
    wait_until((lab.home / "resume-n2").exists)
    n2.sh(SSHD)
    assert job.communicate()[0] == "ada on n2\n"
    wait_until((lab.home / "suspend-n2").exists)
    assert not n2.processes("stoker_agent") + n2.processes("stoker_agent.keeper")
    assert not list((lab.home / "ada").glob(".local/state/stoker-*"))
