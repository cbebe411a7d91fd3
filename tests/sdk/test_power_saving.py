"""What `stoker import` makes of Slurm's power saving."""

import pytest

from stoker.config.slurm import convert

PROGRAMS = "ResumeProgram=/sbin/up\nSuspendProgram=/sbin/down\n"
OPTIONS = "--option ResumeProgram=/sbin/up --option SuspendProgram=/sbin/down"


@pytest.fixture
def converted(tmp_path):
    def of(text):
        (tmp_path / "slurm.conf").write_text(text)
        return convert(tmp_path / "slurm.conf")

    return of


def test_cloud_nodes_become_a_pool_under_their_partitions_name(converted):
    conversion = converted(
        f"{PROGRAMS}SuspendTime=300\nResumeTimeout=600\nResumeRate=5\nNodeName=own\nNodeName=c[1-4] State=CLOUD\n"
        "PartitionName=all Nodes=ALL\nPartitionName=burst Nodes=c[1-4]\n"
    )
    assert conversion.text().endswith(
        "#   stoker pool create burst --provider command --nodes 'c[1-4]' --min 0 --max 4"
        f" {OPTIONS} --idle 300s --start-timeout 600s --option join=ssh\n"
    )
    assert len(conversion.pools) == 1
    assert "slurm.conf:1: ResumeProgram=/sbin/up: this is for a pool; see the end of this file" in conversion.omissions
    assert any("ResumeRate=5" in line for line in conversion.omissions)


def test_without_cloud_nodes_it_is_all_but_those_exempt(converted):
    [pool] = converted(f"{PROGRAMS}SuspendExcNodes=n1\nNodeName=n[1-3]\nPartitionName=gpu Nodes=ALL\n").pools
    assert pool.startswith("stoker pool create gpu-cloud --provider command --nodes 'n[2-3]' --min 0 --max 2 ")


def test_one_program_alone_makes_no_pool(converted):
    conversion = converted("ResumeProgram=/sbin/up\nNodeName=n1\n")
    assert (conversion.pools, "without both" in conversion.omissions[0]) == ([], True)
