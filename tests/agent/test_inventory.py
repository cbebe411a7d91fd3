"""What the agent finds on its machine. GPUs come from the stand-in driver, through the real pynvml."""

import ctypes.util
import os
import subprocess
import sys

import psutil
import pynvml
import pytest

from stoker.binding import Processor
from stoker_agent.inventory import Machine
from stoker_agent.inventory.driver import Driver
from stoker_agent.inventory.limits import Limits, own_limits
from stoker_agent.inventory.nvml import gpu_type
from stoker_agent.inventory.topology import read_topology
from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess
from stoker_protos.job_pb2 import Gpu
from tests.support.cluster import is_running, wait_until
from tests.support.nvml import GIB, NOT_AVAILABLE, StandInDriver, StandInGpu


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = StandInDriver(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", driver.env["LD_LIBRARY_PATH"])
    return driver


@pytest.fixture
def machine(driver):
    return Machine()


@pytest.fixture
def inventory(driver, machine):
    """Each call saves the driver's state and asks the same Machine again."""

    def ask():
        driver.save()
        return machine.inventory()

    return ask


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def test_reports_the_processors_and_memory_that_it_may_use():
    machine = Machine()
    found = machine.inventory()
    assert set(machine.processors) == os.sched_getaffinity(0)
    assert 1 <= found.cpus <= len(machine.processors)
    assert 0 < found.free_memory_mb <= found.memory_mb <= psutil.virtual_memory().total // 2**20


def test_a_machine_without_a_driver_is_a_cpu_node():
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("needs a machine without NVIDIA's driver")
    found = Machine().inventory()
    assert (list(found.gpus), found.gpu_fault, found.driver_version) == ([], "", "")


def test_describes_each_gpu(driver, inventory):
    busy = StandInGpu("Tesla T4", minor=3, memory=16 * GIB, utilization=87, processes={41: GIB, 42: NOT_AVAILABLE})
    busy.memory_traffic, busy.temperature, busy.remapped_rows = 40, 71, (0, 8, 0, 1)
    busy.corrected_errors, busy.uncorrectable_errors = 9, 2
    driver.gpus = [StandInGpu(), busy]
    found = inventory()
    assert (found.driver_version, found.gpu_fault, found.gpus[0].gpu.type) == (driver.VERSION, "", "a100")
    assert found.gpus[1] == GpuDevice(
        gpu=Gpu(index=1, uuid=busy.uuid, type="t4"),
        model="Tesla T4",
        minor=3,
        memory_bytes=16 * GIB,
        used_memory_bytes=GIB,
        utilization_percent=87,
        memory_traffic_percent=40,
        temperature_celsius=71,
        uncorrectable_ecc_errors=2,
        row_remapping_failed=True,
        processes=[GpuProcess(pid=41, memory_bytes=GIB), GpuProcess(pid=42)],
    )


def test_a_figure_that_the_driver_withholds_is_absent_not_zero(driver, inventory):
    driver.gpus = [
        StandInGpu(memory=None, utilization=None, temperature=None, uncorrectable_errors=None, remapped_rows=None)
    ]
    [device] = inventory().gpus
    assert [field.name for field, _ in device.ListFields()] == ["gpu", "model"]


@pytest.mark.parametrize(
    ("code", "phrase"),
    [(pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "Not Loaded"), (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "mismatch")],
)
def test_a_broken_driver_is_a_fault_until_it_is_mended(driver, inventory, code, phrase):
    driver.gpus, driver.error = [StandInGpu()], code
    assert phrase in inventory().gpu_fault
    driver.error = None
    found = inventory()
    assert (len(found.gpus), found.gpu_fault) == (1, "")


def test_only_a_driver_that_needs_an_admin_makes_the_node_unfit(driver, inventory):
    driver.gpus, driver.error = [StandInGpu()], pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert inventory().driver_unfit
    driver.error = None
    assert not inventory().driver_unfit
    driver.error = pynvml.NVML_ERROR_TIMEOUT
    assert (bool((found := inventory()).gpu_fault), found.driver_unfit) == (True, False)


def test_an_upgrade_under_a_running_agent_is_noticed(tmp_path, driver, inventory):
    driver.gpus = [StandInGpu()]
    assert not inventory().gpu_fault
    (newer := tmp_path / "newer").mkdir()
    StandInDriver(newer, error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    (newer / "libnvidia-ml.so.1").replace(tmp_path / "libnvidia-ml.so.1")
    assert ("mismatch" in (found := inventory()).gpu_fault, found.driver_unfit) == (True, True)


def test_a_damaged_library_is_a_fault(tmp_path, inventory):
    (tmp_path / "libnvidia-ml.so.1").write_text("cut short")
    assert f"does not work: {tmp_path}/libnvidia-ml.so.1" in inventory().gpu_fault


def test_a_driver_that_hangs_is_a_fault_and_only_the_first_to_ask_waits(driver):
    driver.hang()
    hung = Driver(patience_seconds=0.5)
    # Had each waited, this would outlast the test's timeout.
    [fault] = {hung.survey().faults[0] for _ in range(1000)}
    assert fault.endswith("it hangs")


def test_a_driver_that_crashes_is_a_fault_until_it_is_mended(driver, inventory):
    driver.gpus, driver.crashes = [StandInGpu()], True
    assert inventory().gpu_fault.endswith("it crashes")
    driver.crashes = False
    assert not wait_until(lambda: (found := inventory()).gpus and found).gpu_fault


def test_the_surveyor_ends_with_its_agent_even_while_it_hangs(driver):
    program = "from stoker_agent.inventory import Machine; m = Machine(); m.inventory(); input(); m.inventory()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as agent:
        [surveyor] = wait_until(psutil.Process(agent.pid).children)
        driver.hang()
        agent.stdin.write(b"\n")
        agent.stdin.flush()
        wait_until(lambda: any("nvidia-ml" in area.path for area in surveyor.memory_maps()), "the driver's library")
        agent.kill()
    wait_until(lambda: not is_running(surveyor.pid), "the surveyor to end")


def test_each_xid_is_told_once_even_by_a_gpu_that_has_gone_since(driver, machine, inventory):
    driver.gpus = [StandInGpu(), StandInGpu(), StandInGpu(event_types=0)]
    driver.raise_xid(0, 62)
    inventory()
    for position, xid in ((1, 79), (0, 13), (0, 13), (2, 48)):
        driver.raise_xid(position, xid)
    driver.gpus[1].error = pynvml.NVML_ERROR_GPU_IS_LOST
    inventory()
    inventory()
    told = [(fault.gpu.uuid, fault.xid) for fault in machine.driver.take_xids()]
    assert told == [(driver.gpus[1].uuid, 79), (driver.gpus[0].uuid, 13)]
    assert (machine.driver.take_xids(), machine.driver.latest.lost) == ([], [1])


def test_a_lost_gpu_is_a_fault_and_the_others_keep_their_numbers(driver, inventory):
    driver.gpus = [StandInGpu(), StandInGpu(error=pynvml.NVML_ERROR_GPU_IS_LOST), StandInGpu()]
    found = inventory()
    assert [device.gpu.index for device in found.gpus] == [0, 2]
    assert found.gpu_fault == "GPU 1 does not answer: GPU is lost"


def test_gpus_that_a_cgroup_hides_are_not_counted(driver, inventory):
    driver.gpus = [StandInGpu(error=pynvml.NVML_ERROR_NO_PERMISSION), StandInGpu()]
    found = inventory()
    assert [(device.gpu.index, device.gpu.uuid) for device in found.gpus] == [(0, driver.gpus[1].uuid)]
    assert not found.gpu_fault


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA A100 80GB PCIe", "a100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H200 NVL", "h200"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA L40S", "l40s"),
        ("Tesla V100-SXM2-32GB", "v100"),
        ("NVIDIA GeForce RTX 4090", "rtx_4090"),
        ("NVIDIA GeForce RTX 3080 Ti Laptop GPU", "rtx_3080_ti"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx_6000_ada"),
        ("", ""),
    ],
)
def test_gpu_types_are_what_people_call_them(model, name):
    assert gpu_type(model) == name


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, Limits(None, None)),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/memory.max": 4096, "a/b/memory.max": 8192}, Limits(2, 4096)),
        ("0::/", {"cpu.max": "50000 100000"}, Limits(1, None)),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100000}, Limits(None, None)),
        (
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n0::/",
            {
                "memory/memory.limit_in_bytes": 4096,
                "cpu,cpuacct/cpu.cfs_quota_us": 300000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            Limits(3, 4096),
        ),
    ],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, membership, files, limits):
    write_tree(tmp_path, {"membership": membership, **files})
    assert own_limits(tmp_path / "membership", tmp_path) == limits


def test_processors_that_share_a_core_or_socket_are_neighbours(tmp_path):
    for number in range(8):
        socket, core = number % 2, number // 2 % 2
        files = {"topology/physical_package_id": socket, "topology/core_id": core, f"node{socket}/cpulist": ""}
        write_tree(tmp_path / f"cpu{number}", files)
    assert read_topology(range(8), tmp_path) == [
        Processor(number, socket=number % 2, numa_node=number % 2) for number in (0, 4, 2, 6, 1, 5, 3, 7)
    ]
    assert read_topology({9, 8}, tmp_path) == [Processor(8), Processor(9)]
