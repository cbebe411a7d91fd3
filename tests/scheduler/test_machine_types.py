"""--machine, with types of the configuration's and built-in ones."""

import pytest

from stoker.config.model import GpuGroup, MachineConfig, NodeConfig, PartitionConfig, PricesConfig
from stoker.errors import StokerError
from stoker_scheduler.core import machine_types
from tests.scheduler.simulation import ADA, Simulation

BIG = MachineConfig("Big", "Half a node", cpus=2, memory_mb=3000, gpus=GpuGroup("a100", 1), partition="debug")
NO_GPUS = (NodeConfig("n1", 4, 8000, ()),)


def granted(sim, options):
    job = sim.job(sim.submit(options))
    sim.cancel(job.id)
    return job.partition, *((len(share.cpus), share.memory_mb, len(share.gpus)) for share in job.allocation)


def listed(sim):
    return {machine.name: machine for machine in machine_types.describe(sim.cluster, ADA.user).types}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ("debug", (2, 3000, 1))),
        ("-c 1", ("debug", (1, 3000, 1))),
        ("--mem-per-cpu=10", ("debug", (2, 20, 1))),
        ("--gpus=2", ("debug", (2, 3000, 2))),
        ("--gres=none", ("debug", (2, 3000, 0))),
        ("--cpus-per-gpu=3", ("debug", (3, 3000, 1))),
        ("-p main -N 2", ("main", (2, 3000, 1), (2, 3000, 1))),
    ],
)
def test_a_type_fills_in_what_other_options_leave_open(options, expected):
    assert granted(Simulation(machines=(BIG,)), f"--machine=bIG {options}") == expected


def test_a_built_in_type_takes_as_much_of_a_nodes_cpus_as_of_its_gpus(sim):
    assert granted(sim, "--machine=standard_gpu") == granted(sim, "--machine=STANDARD_NC6") == ("main", (2, 200, 1))
    assert granted(sim, "--machine=standard_nc12") == ("main", (4, 400, 2))
    assert granted(sim, "--machine=complex_model_l") == ("main", (4, 400, 0))
    with pytest.raises(StokerError, match="It needs 4 GPUs on one node"):
        sim.submit("--machine=complex_model_m_gpu")


def test_a_configured_type_replaces_a_built_in_one_under_all_its_names():
    sim = Simulation(machines=(MachineConfig("standard_gpu", cpus=1, gpus=GpuGroup("", 2)),))
    assert granted(sim, "--machine=basic_gpu") == ("main", (1, 100, 2))
    assert not listed(sim)["standard_gpu"].built_in


def test_a_type_without_gpus_turns_a_partitions_default_off():
    sim = Simulation(partitions=(PartitionConfig("main", default=True, default_gpus_per_node=1),))
    assert granted(sim, "--machine=cpu") == ("main", (4, 400, 0))


def test_only_someones_own_machine_runs_a_gpu_type_without_a_gpu():
    own = Simulation(nodes=NO_GPUS, personal=True)
    assert granted(own, "--machine=standard_gpu") == ("main", (4, 400, 0))
    assert own.hints == ["This cluster has no GPU, so standard_gpu runs without one."]
    with pytest.raises(StokerError, match="It needs 1 GPU"):
        Simulation(nodes=NO_GPUS).submit("--machine=standard_gpu")


def test_an_unknown_type_is_refused_with_the_known_ones():
    with pytest.raises(StokerError, match=r"no machine type 'bigg'; did you mean big\? There are: big, standard, "):
        Simulation(machines=(BIG,)).submit("--machine=bigg")


def test_the_listing_has_the_nodes_that_can_serve_each_type_and_its_price():
    types = listed(Simulation(machines=(BIG,), prices=PricesConfig("EUR", 9, 0.5, (("a100", 2),))))
    assert (types["Big"].nodes, types["Big"].hourly_price) == (1, 3)
    assert (types["standard_gpu"].nodes, types["standard_gpu"].hourly_price) == (2, 3)
    assert types["complex_model_l_gpu"].nodes == 0
    assert "It needs 8 GPUs" in types["complex_model_l_gpu"].obstacle
