import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.config import toml
from stoker.config.model import Config, GpuGroup, JobsConfig, NodeConfig, PartitionConfig
from stoker.config.slurm import convert
from stoker.errors import StokerError
from tests.support.cluster import REFERENCE_SLURM_CONF


@pytest.fixture
def site(tmp_path):
    def write_and_convert(slurm_conf, others=None):
        for name, text in {"slurm.conf": slurm_conf, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return convert(tmp_path / "slurm.conf")

    return write_and_convert


def test_the_reference_cluster_is_carried_over_whole():
    conversion = convert(REFERENCE_SLURM_CONF)
    assert conversion.omissions == []
    assert conversion.config == Config(
        name="reference",
        personal=False,
        enforce=False,
        jobs=JobsConfig(first_id=70001, kill_wait_seconds=5, default_memory_per_cpu_mb=100),
        nodes=tuple(NodeConfig(name, 4, 8000, (GpuGroup("a100", 2),)) for name in ("node1", "node2")),
        partitions=(PartitionConfig("main", default=True), PartitionConfig("debug", ("node1",), max_time_minutes=30)),
    )


def test_the_clusters_own_settings(site):
    conversion = site(r"""
        clustername = Lab  SlurmctldHost=head(192.0.2.7)   # Two on a line.
        TaskPlugin=task/affinity,task/cgroup
        SchedulerType=sched/builtin
        JobRequeue=0
        Prolog="/etc/slurm/pro log\#1"
        Licenses=matlab:2,fluent
        SlurmdTimeout=60
        NodeName=n1 \
            CPUs=3
    """)
    config = conversion.config
    assert (config.name, config.enforce, config.licenses) == ("lab", True, {"matlab": 2, "fluent": 1})
    assert config.jobs == JobsConfig(backfill=False, requeue=False, prolog="/etc/slurm/pro log#1")
    assert (config.controller.listen, config.controller.host) == ("0.0.0.0", "192.0.2.7")
    assert config.controller.node_timeout_seconds == 60
    assert config.nodes == (NodeConfig("n1", cpus=3, gpus=()),)
    assert toml.parse(conversion.text()) == config


def test_nodes_take_defaults_and_count_their_cpus(site):
    config = site("""
        NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=1000 State=UNKNOWN
        NodeName=a Gres=gpu:v100:2(S:0-1),gpu:t4 Feature=ib,ssd
        NodeName=DEFAULT RealMemory=2000
        NodeName=b CPUs=16 MemSpecLimit=500 Weight=7 Gres=gpu
    """).config
    assert config.nodes == (
        NodeConfig("a", 32, 1000, (GpuGroup("v100", 2), GpuGroup("t4", 1)), ("ib", "ssd")),
        NodeConfig("b", 16, 1500, (GpuGroup("", 1),), weight=7),
    )


def test_partitions_take_defaults_and_node_sets(site):
    config = site("""
        NodeName=c[1-2]
        NodeName=g1 Features=gpu
        NodeSet=accelerated Feature=gpu
        PartitionName=DEFAULT MaxTime=1-0 MaxNodes=UNLIMITED Default=YES
        PartitionName=first Nodes=accelerated,c2 State=DRAIN DefaultTime=10 PriorityTier=3
        PartitionName=empty Nodes= MaxTime=INFINITE
    """).config
    assert config.partitions == (
        PartitionConfig("first", ("g1", "c2"), False, "drain", 1440, 10, priority_tier=3),
        PartitionConfig("empty", (), default=True),
    )


def test_gres_conf_gives_types_to_gpus(site):
    gres = """
        NodeName=a Name=gpu Type=a100 File=/dev/nvidia[0-2]
        NodeName=a Name=gpu Type=t4 File=/dev/nvidia3 Cores=0-3
        NodeName=a Name=mps Count=100
    """
    conversion = site("NodeName=a,b Gres=gpu:4", {"gres.conf": gres})
    assert [node.gpus for node in conversion.config.nodes] == [
        (GpuGroup("a100", 3), GpuGroup("t4", 1)),
        (GpuGroup("", 4),),
    ]
    assert [line.split(": ")[:2] for line in conversion.omissions] == [
        ["gres.conf:3", "Cores=0-3"],
        ["gres.conf:4", "Name=mps"],
    ]


def test_includes_are_found_in_a_copy_of_the_folder(site):
    main = "ClusterName=lab\ninclude %c.conf\nInclude /no/such/etc/nodes.d/*.conf\nInclude /no/such/etc/last.conf"
    others = {"lab.conf": "NodeName=a", "nodes.d/2.conf": "NodeName=c", "nodes.d/1.conf": "NodeName=b"}
    config = site(main, others | {"last.conf": "NodeName=d"}).config
    assert [node.name for node in config.nodes] == ["a", "b", "c", "d"]


def test_every_setting_that_is_left_behind_is_listed(site):
    lines = [
        "SlurmctldHost=one",
        "SlurmctldHost=two",
        "AccountingStoragePass=hunter2",
        "KilWait=5",
        "SelectType=select/linear",
        "PriorityWeightAssoc=1000",
        "NodeName=n1 NodeAddr=192.0.2.1 Gres=gpu:1,mps:100 State=DRAIN",
        "PartitionName=p Nodes=ALL AllowGroups=staff OverSubscribe=NO",
        "DownNodes=n1 Reason=fan",
    ]
    conversion = site("\n".join(lines))
    assert {tuple(line.split(": ")[:2]) for line in conversion.omissions} == {
        ("slurm.conf:2", "SlurmctldHost=two"),
        ("slurm.conf:3", "AccountingStoragePass"),
        ("slurm.conf:4", "KilWait=5"),
        ("slurm.conf:5", "SelectType=select/linear"),
        ("slurm.conf:6", "PriorityWeightAssoc=1000"),
        ("slurm.conf:7", "NodeAddr=192.0.2.1"),
        ("slurm.conf:7", "Gres=gpu:1,mps:100"),
        ("slurm.conf:7", "State=DRAIN"),
        ("slurm.conf:8", "AllowGroups=staff"),
        ("slurm.conf:9", "DownNodes=n1"),
    }
    assert "#   slurm.conf:4: KilWait=5: did you mean KillWait?\n" in conversion.text()
    assert "hunter2" not in conversion.text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no NodeName line"),
        ("NodeName=a\nnonsense here", "slurm.conf:2: expected Key=Value, not 'nonsense here'"),
        ('NodeName=a Reason="open', "slurm.conf:1: expected Key=Value"),
        ("NodeName=a \\\n CPUs=many", "slurm.conf:1: CPUs='many': 'many' is not a whole number"),
        ("NodeName=a Gres=gpu:a:b:1", "slurm.conf:1: Gres="),
        ("NodeName=a[1-9999999999]", "at most 262144 hosts"),
        ("NodeName=a\nNodeName=a", "slurm.conf:2: NodeName='a': node a is declared more than once"),
        ("NodeName=a\nPartitionName=p Nodes=b", "slurm.conf:2: Nodes='b': no NodeName line declares b"),
        ("NodeName=a\nPartitionName=p Default=perhaps", "give YES or NO"),
        ("NodeName=a\nPartitionName=p\nPartitionName=p", "partition p is declared more than once"),
        ("Include nodes.conf", "slurm.conf:1: cannot find the included file nodes.conf"),
        ("Include slurm.conf", "slurm.conf:1: slurm.conf includes itself"),
        ("\0\1\2", "is not a text file"),
    ],
)
def test_a_mistake_is_named_by_its_line(site, text, message):
    with pytest.raises(StokerError, match=re.escape(message)):
        site(text)


keys = st.sampled_from(["NodeName", "PartitionName", "NodeSet", "Nodes", "Gres", "Sockets", "MaxTime", "Licenses"])
words = st.sampled_from(["DEFAULT", "ALL", "gpu", "-1", *'a09:,[]()"#\\= \n'])


@given(st.lists(words | keys.map(" {}=".format) | keys.map("\n{}=".format), max_size=12))
def test_any_text_is_converted_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "slurm.conf"
    path.write_text("NodeName=a " + "".join(pieces))
    with contextlib.suppress(StokerError):
        conversion = convert(path)
        assert toml.parse(conversion.text()) == conversion.config
