"""The admin guide's own commands make a cluster of three hosts. Only pip and systemd are stand-ins."""

import re
import sys

import pytest

from tests.support.cluster import wait_until
from tests.support.hosts import CHECKOUT, Lab

JOB = """#!/bin/bash
#SBATCH --nodes=2 --wait --output=job.out
srun bash -c 'echo $(hostname) $(ip -brief -4 address show eth0 | grep -o "192[0-9.]*") $(id -un) | tee $(hostname)'
exit 7
"""


def commands_after(opening):
    """The lines of the block that follows this sentence, under "Many machines"."""
    section = (CHECKOUT / "docs" / "admin.md").read_text().partition("\n## Many machines\n")[2]
    return re.search(rf"^{opening}.*?```sh\n(.*?)```", section, re.MULTILINE | re.DOTALL)[1].splitlines()


@pytest.fixture
def lab():
    with Lab("head", "gpu01", "gpu02") as lab:
        lab.on_each(lambda host: host.provide_stoker())
        yield lab
        print(lab.logs(), file=sys.stderr)


@pytest.mark.timeout(300)
def test_two_users_run_jobs_across_invited_nodes(lab):
    *setting_up, inviting = commands_after("On the controller's machine")
    lab["head"].sh("ln -sf /bin/echo /opt/stoker/bin/pip")
    assert ".[web,postgres]" in lab["head"].out("EXTRAS=web,postgres deploy/install").split()
    assert ".[tune]" in lab["head"].out("\n".join(setting_up)).split()
    # It has no agent, which is no reason to start another cluster there.
    assert "no agent" in lab["head"].sh("STOKER_PATIENCE=0 /var/lib/stoker/bin/squeue", check=False).stderr
    wait_until(lambda: "Cluster stoker" in lab["head"].sh("stoker status", check=False).stdout, "the status")

    def join(node):
        token = lab["head"].out(inviting.replace("gpu01", node.name)).removeprefix("stoker agent --join ")
        node.sh("\n".join(commands_after("On that node")).replace("TOKEN", token))
        # The installer does not hide a real Slurm, which a developer's machine may have.
        node.sh("[[ ! -e /usr/bin/sbatch ]] || stoker link --force")

    first, second = nodes = [lab["gpu01"], lab["gpu02"]]
    lab.on_each(join, nodes)
    wait_until(
        lambda: first.sh("sinfo -h -t idle -o %N", user="ada", check=False).stdout == "gpu[01-02]\n", "both nodes"
    )

    for host, user in ((first, "ada"), (second, "bob")):
        assert host.sh("sbatch", user=user, input=JOB, check=False).returncode == 7
        lines = sorted((lab.home / user / "job.out").read_text().splitlines())
        assert lines == [f"{node.name} {node.address} {user}" for node in nodes]
        assert host.out("stat -c %U job.out gpu01 gpu02", user=user).split() == [user] * 3

    held = first.out("sbatch --parsable --hold --wrap true", user="ada")
    assert "permission denied" in second.sh(f"scancel {held}", user="bob", check=False).stderr.lower()
    assert "ordinary users only" in second.sh("squeue", check=False).stderr
    assert second.out(f"squeue -h -j {held} -o '%u %T'", user="bob") == "ada PENDING"
