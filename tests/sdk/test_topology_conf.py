"""Switches and shards, from Slurm's files."""

import pytest

from stoker.config.model import SwitchConfig
from stoker.config.slurm.convert import convert
from stoker.errors import StokerError


def converted(folder, topology):
    (folder / "slurm.conf").write_text("GresTypes=gpu,shard\nNodeName=n[1-4] Gres=gpu:a100:2,shard:a100:8\n")
    (folder / "topology.conf").write_text(topology)
    return convert(folder / "slurm.conf")


def test_an_upper_switch_has_all_the_nodes_below_it(tmp_path):
    topology = (
        "SwitchName=top Switches=s[0-1]\r\nSwitchName=s0 Nodes=n[1-2]\r\nswitchname=s1 nodes=n3 # and a spare\r\n"
    )
    conversion = converted(tmp_path, topology)
    expected = {"top": ("n1", "n2", "n3"), "s0": ("n1", "n2"), "s1": ("n3",)}
    assert conversion.config.switches == tuple(SwitchConfig(*switch) for switch in expected.items())
    assert (conversion.config.nodes[0].shards_per_gpu, conversion.omissions) == (4, [])


@pytest.mark.parametrize(
    ("topology", "says"),
    [("SwitchName=a Switches=b\n", "declares b"), ("SwitchName=a Switches=b\nSwitchName=b Switches=a\n", "itself")],
)
def test_a_broken_tree_is_refused(tmp_path, topology, says):
    with pytest.raises(StokerError, match=says):
        converted(tmp_path, topology)
