import contextlib
import dataclasses
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.config import keys, toml
from stoker.config.model import (
    ArtifactsConfig,
    Config,
    ContainersConfig,
    ControllerConfig,
    GpuGroup,
    JobsConfig,
    MachineConfig,
    NodeConfig,
    PartitionConfig,
    VolumeConfig,
)
from stoker.config.ports import NEVER_SECONDS, keep_ports, load_config
from stoker.config.writer import render
from stoker.errors import StokerError
from stoker.layout import Layout

PROJECT = Path(__file__).parents[2]
EXAMPLE = PROJECT / "deploy" / "stoker.toml"


def test_a_missing_file_is_someones_own_machine(tmp_path):
    config = toml.load(tmp_path / "stoker.toml")
    assert config == Config()
    assert (config.personal, config.enforce) == (True, False)


@pytest.mark.parametrize(
    ("text", "personal", "enforce"),
    [
        ("[jobs]\nfirst_id = 5", True, False),
        ("enforce = true", True, True),
        ("personal = false", False, True),
        ('[[nodes]]\nname = "a"', False, True),
        ('enforce = false\n[[partitions]]\nname = "a"', False, False),
        ('personal = true\n[[nodes]]\nname = "a"', True, False),
    ],
)
def test_declaring_nodes_or_partitions_makes_a_shared_cluster(text, personal, enforce):
    config = toml.parse(text)
    assert (config.personal, config.enforce) == (personal, enforce)


def test_the_example_says_what_it_seems_to():
    config = toml.load(EXAMPLE)
    assert config.controller.address == "head.lab.example:7817"
    assert config.nodes[3] == NodeConfig("gpu04", memory_mb=480 * 1024, features=("nvlink",))
    assert config.partitions[1] == PartitionConfig(
        "debug", ("gpu01",), max_time_minutes=30, default_gpus_per_node=1, priority_tier=2
    )


@pytest.mark.parametrize(
    ("written", "minutes"),
    [('"30:00"', 30), ('"1-12"', 2160), ('"1h 30m"', 90), ('"61s"', 2), ('"2D"', 2880), ('"INFINITE"', 0), ("0", 0)],
)
def test_time_limits(written, minutes):
    assert toml.parse(f'[[partitions]]\nname = "p"\nmax_time = {written}').partitions[0].max_time_minutes == minutes


@pytest.mark.parametrize(
    ("written", "groups"),
    [("0", []), ("2", [("", 2)]), ('"a100:2, t4:1"', [("a100", 2), ("t4", 1)]), ('["1g.5gb:7"]', [("1g.5gb", 7)])],
)
def test_gpus(written, groups):
    (node,) = toml.parse(f'[[nodes]]\nname = "n"\ngpus = {written}').nodes
    assert node.gpus == tuple(GpuGroup(*group) for group in groups)


def test_an_only_partition_is_the_default():
    assert toml.parse('[[partitions]]\nname = "p"').partitions == (PartitionConfig("p", default=True),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nmae = 'x'", "unknown key nmae; did you mean name?"),
        ("[controler]", "unknown key controler; did you mean controller?"),
        ("[jobs]\nkill_wiat = '5s'", "unknown key kill_wiat in [jobs]; did you mean kill_wait?"),
        ("[jobs]\nenforce = true", "unknown key enforce in [jobs]; it belongs in the top of the file"),
        ("[[nodes]]\nname = 'a'\nzzz = 1", "unknown key zzz in [[nodes]] a; the keys there are name, cpus,"),
        ("[[nodes]]\nname = 'a'\nmemory = 64", "memory = 64 in [[nodes]] a: give a size with its unit"),
        ("[[nodes]]\nname = 'a'\ncpus = true", "cpus = true in [[nodes]] a: give a whole number from 0"),
        ("[[nodes]]\nname = 'a'\ngpus = 99999", "at most 1024 GPUs"),
        ("[[nodes]]\nname = '../a'", "cannot name a node"),
        ("[[nodes]]\nname = 'n[1-99999999999]'", "at most 262144 hosts"),
        ("[[nodes]]\ncpus = 1", "[[nodes]] number 1 has no name"),
        ("[[nodes]]\nname = 'n[1-3]'\n[[nodes]]\nname = 'n2'", "node n2 is declared more than once"),
        ("[nodes.a]", "begin each with [[nodes]]"),
        ("[[jobs]]", "begin it with [jobs]"),
        ("[[partitions]]\nname = 'p'\nmax_time = 30", "give a time with its unit"),
        ("[[partitions]]\nname = 'p'\nmax_time = 01:00:00", "give a time with its unit, in quotes"),
        ("[[partitions]]\nname = 'p'\nmax_time = '1h'\ndefault_time = '2h'", "longer than its max_time"),
        ("partitions = [{name='a', default=true}, {name='b', default=true}]", "not both a and b"),
        ("[jobs]\nprolog = 'prolog.sh'", "give the absolute path"),
        ("[jobs]\nmax_retain = 'unlimited'", "cannot be unlimited"),
        ("[controller]\nlisten = '0.0.0.0'", "needs host"),
        ("[controller]\nlisten = 'head:7817'", "without a port"),
        ("[controller]\nport = 7818", "must differ"),
        ("[containers]\nruntime = 'bin/runc'", "give the absolute path of a runtime"),
        ("[[volumes]]\nname = 'v'", "[[volumes]] v has no uri"),
        ("volumes = [{name='v', uri='/a'}, {name='v', uri='/b'}]", "volume v is declared more than once"),
        ("volumes = [{name='v', uri='s3://key:secret@b'}]", "uri in [[volumes]] v: a volume's URI is shown"),
        ("volumes = [{name='v', uri='/a', credentials_file='/c'}]", "is only for a bucket or an rclone remote"),
        ("volumes = [{name='v', uri='/a', users=[]}]", "leave the key out for everyone"),
        ("volumes = [{name='data', uri='/a'}]\npartitions = [{name='p', volumes='dta:/d'}]", "did you mean data?"),
        ("volumes = [{name='v', uri='/a', users='ada'}]\npartitions = [{name='p', volumes='v:/d'}]", "some users"),
        ("partitions = [{name='p', volumes=['/a:/d', '/b:/d/']}]", "each volume needs a path of its own"),
        ("[licenses]\nmatlab = 'two'", "matlab = 'two' in [licenses]: give a whole number"),
        ("\nname = lab", "(at line 2, column 8): name = lab; text, sizes and times go in quotes"),
        ("name = \u201clab\u201d", "use straight quotes"),
        ("enforce = True", "write true or false"),
        ("ClusterName=lab", "convert a slurm.conf with `stoker import`"),
        pytest.param("name = " + "[" * 5000, "too deeply nested", id="deep"),
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, message):
    (path := tmp_path / "stoker.toml").write_text(text)
    with pytest.raises(StokerError, match=f"^{path}: .*{re.escape(message)}.*$"):
        toml.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (path := tmp_path / "stoker.toml").write_text(f"# Zoë's\n{EXAMPLE.read_text()}", encoding, newline="\r\n")
    assert toml.load(path) == toml.load(EXAMPLE)


def test_a_link_to_nowhere_is_not_taken_for_no_configuration(tmp_path):
    (path := tmp_path / "stoker.toml").symlink_to("gone")
    with pytest.raises(StokerError, match="cannot read"):
        toml.load(path)


def test_chosen_ports_are_defaults(tmp_path):
    layout = Layout(tmp_path)
    keep_ports(layout, 11000, 12000)
    layout.config.write_text("personal = false\n[controller]\nport = 13000")
    assert load_config(layout).controller == ControllerConfig(port=13000, node_port=12000)


def test_someones_own_machine_is_never_given_up_unless_they_say_so(tmp_path):
    layout = Layout(tmp_path)
    assert load_config(layout).controller.node_timeout_seconds == 300
    keep_ports(layout, 11000, 12000)
    assert load_config(layout).controller.node_timeout_seconds == NEVER_SECONDS
    layout.config.write_text('[controller]\nnode_timeout = "5m"')
    assert load_config(layout).controller.node_timeout_seconds == 300


@pytest.mark.parametrize(
    ("table", "model"),
    [
        (keys.CONTROLLER, ControllerConfig),
        (keys.JOBS, JobsConfig),
        (keys.CONTAINERS, ContainersConfig),
        (keys.VOLUME, VolumeConfig),
        (keys.ARTIFACTS, ArtifactsConfig),
        (keys.MACHINE, MachineConfig),
        (keys.NODE, NodeConfig),
        (keys.PARTITION, PartitionConfig),
    ],
)
def test_every_field_has_a_key(table, model):
    assert {key.field for key in table.values()} == {field.name for field in dataclasses.fields(model)}


def test_a_machine_type_is_written_as_it_was_read():
    text = '[[machines]]\nname = "big"\ndescription = "Two"\ncpus = 8\nmemory = "64G"\ngpus = "a100:2"\n'
    assert toml.parse(text).machines == (MachineConfig("big", "Two", 8, 65536, GpuGroup("a100", 2)),)
    assert render(toml.parse(text)) == text


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ('gpus = "a100:1,t4:1"', "one type of GPU"),
        ('partition = "gpu"', "there is no gpu, only main"),
        ('description = "two\\nlines"', "one line"),
        ('[[machines]]\nname = "BIG"', "machine type big is declared more than once"),
    ],
)
def test_a_bad_machine_type_is_refused(lines, complaint):
    with pytest.raises(StokerError, match=complaint):
        toml.parse(f'[[machines]]\nname = "big"\n{lines}')


names = st.sampled_from(["n1", "n2", "n03", "gpu-a", "x.y"])
counts = st.integers(0, 1000)
gpu_groups = st.builds(GpuGroup, st.sampled_from(["", "a100", "4090"]), st.integers(1, 8))
nodes = st.builds(
    NodeConfig,
    names,
    st.none() | counts,
    st.none() | st.integers(0, 4096),
    st.none() | st.lists(gpu_groups, max_size=2).map(tuple),
    st.lists(names, unique=True).map(tuple),
)
partitions = st.builds(
    PartitionConfig,
    names,
    st.none() | st.lists(names, unique=True).map(tuple),
    max_time_minutes=counts,
    max_retain_seconds=st.none() | counts,
    volumes=st.sampled_from([(), ("/a:/b:ro", "s3://c:/d")]),
)
configs = st.builds(
    Config,
    personal=st.booleans(),
    enforce=st.booleans(),
    jobs=st.builds(JobsConfig, kill_wait_seconds=counts, prolog=st.sampled_from(["", '/a "b"\\é'])),
    containers=st.builds(ContainersConfig, cache_mb=counts),
    volumes=st.sampled_from([(), (VolumeConfig("v", "r:p", True, "/c", ("ada",)),)]),
    nodes=st.lists(nodes, unique_by=lambda node: node.name).map(tuple),
    partitions=st.lists(partitions, min_size=1, unique_by=lambda partition: partition.name).map(tuple),
    licenses=st.dictionaries(names, counts),
)


@settings(max_examples=50)
@given(configs)
def test_what_is_written_reads_back_the_same(config):
    assert toml.parse(render(config)) == config


any_value = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text("0159:-,[]adhGM /"), st.lists, max_leaves=3
)


@settings(max_examples=200)
@given(st.sampled_from([key.kind for table in keys.TABLES.values() for key in table.values()]), any_value)
def test_any_value_is_read_or_refused(kind, value):
    with contextlib.suppress(StokerError):
        kind.read(value)
