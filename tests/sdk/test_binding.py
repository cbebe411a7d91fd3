import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import StokerError
from stoker.binding import (
    Binding,
    Processor,
    gpu_binding,
    gpu_variables,
    parse_cpu_bind,
    parse_gpu_bind,
    processors_of,
    task_gpus,
    task_processors,
)
from stoker_protos.job_pb2 import Gpu, GpuCount, JobRequest, Share

FOUR_GPUS = Share(gpus=[Gpu(index=index) for index in (7, 2, 3, 6)])
# Two sockets of two NUMA nodes of two processors.
MACHINE = [Processor(number, socket=number // 4, numa_node=number // 2) for number in range(8)]


@pytest.mark.parametrize(
    ("text", "binding"),
    [
        ("", Binding()),
        ("q", Binding()),
        ("v,Core", Binding("cores", verbose=True)),
        ("cores,verbose", Binding("cores", verbose=True)),
        ("no", Binding("none")),
        ("map_cpu:0*2,10,0x2,v", Binding("map_cpu", verbose=True, masks=(1, 1, 1024, 4))),
        ("quiet,mask_cpu:0x0f*2,f0,c", Binding("mask_cpu", masks=(15, 15, 240, 12))),
    ],
)
def test_parses_cpu_bind(text, binding):
    assert parse_cpu_bind(text) == binding


@pytest.mark.parametrize(
    ("parse", "text", "advice"),
    [
        (parse_cpu_bind, "corse", "cores"),
        (parse_cpu_bind, "map_cpu", "map_cpu:LIST"),
        (parse_cpu_bind, "cores:2", "TYPE"),
        (parse_cpu_bind, "map_cpu:", "such as"),
        (parse_cpu_bind, "map_cpu:1,a", "such as"),
        (parse_cpu_bind, "map_cpu:99999999999", "8191"),
        (parse_cpu_bind, "mask_cpu:1*999999999", "65536"),
        (parse_cpu_bind, "map_cpu:1*0", "at least once"),
        (parse_gpu_bind, "cores", "closest"),
        (parse_gpu_bind, "single:0", "above 0"),
        (parse_gpu_bind, "per_task", "per_task:N"),
    ],
)
def test_a_refusal_says_what_would_work(parse, text, advice):
    with pytest.raises(StokerError, match=f"Invalid --.pu-bind argument: .*{advice}"):
        parse(text)


@pytest.mark.parametrize(
    ("text", "asked", "gpus"),
    [
        ("", {}, [[2, 3, 6, 7]] * 3),
        ("closest", {}, [[2, 3, 6, 7]] * 3),
        ("", {"gpus_per_task": GpuCount(count=1)}, [[2], [3], [6]]),
        ("verbose", {"tasks_per_gpu": 2}, [[2], [2], [3]]),
        ("none", {"gpus_per_task": GpuCount(count=1)}, [[2, 3, 6, 7]] * 3),
        ("per_task:2", {}, [[2, 3], [6, 7], [2, 3]]),
        ("per_task:999999999", {}, [[2, 3, 6, 7]] * 3),
        ("single:1", {}, [[2], [3], [6]]),
        ("map_gpu:3,0", {}, [[7], [2], [7]]),
        ("mask_gpu:0x5*2,10", {}, [[2, 6], [2, 6], []]),
    ],
)
def test_divides_a_steps_gpus(text, asked, gpus):
    binding = gpu_binding(text, JobRequest(**asked))
    assert [task_gpus(binding, FOUR_GPUS, local_id) for local_id in range(3)] == gpus


@pytest.mark.parametrize(
    ("text", "cpus_per_task", "processors"),
    [
        ("none", 1, [[1, 2, 3, 4, 5, 6]] * 3),
        ("cores", 2, [[1, 2], [3, 4], [5, 6]]),
        ("sockets", 2, [[1, 2, 3], [1, 2, 3, 4, 5, 6], [4, 5, 6]]),
        ("ldoms", 1, [[1], [2, 3], [2, 3]]),
        ("rank_ldom", 1, [[1], [2, 3], [4, 5]]),
        ("map_cpu:6,0", 1, [[6], [], [6]]),
        ("mask_cpu:f,f0", 1, [[1, 2, 3], [4, 5, 6], [1, 2, 3]]),
        ("map_ldom:2", 1, [[4, 5]] * 3),
    ],
)
def test_divides_a_steps_processors(text, cpus_per_task, processors):
    held = processors_of(Share(cpus=range(1, 7)), MACHINE)
    assert [task_processors(parse_cpu_bind(text), held, task, cpus_per_task) for task in range(3)] == processors


def test_cuda_counts_from_zero_only_where_gpus_are_confined():
    share = Share(gpus=[Gpu(index=3), Gpu(index=6)])
    assert gpu_variables("OWN", [6], share, confined=False) == {"CUDA_VISIBLE_DEVICES": "6", "OWN": "6"}
    assert gpu_variables("OWN", [6], share, confined=True) == {"CUDA_VISIBLE_DEVICES": "1", "OWN": "6"}
    assert gpu_variables("OWN", [], share, confined=False) == {"CUDA_VISIBLE_DEVICES": ""}


WORDS = ["map_cpu:", "mask_cpu:", "map_gpu:", "single:", "sockets", "v", ",", "*", "0x", "1", "9", "f", "²", "\udcff"]


@given(st.lists(st.sampled_from(WORDS), max_size=6).map("".join), st.integers(0, 20))
def test_whatever_is_accepted_stays_within_the_step(text, local_id):
    with contextlib.suppress(StokerError):
        assert set(task_processors(parse_cpu_bind(text), MACHINE[2:5], local_id, 2)) <= {2, 3, 4}
    with contextlib.suppress(StokerError):
        assert set(task_gpus(parse_gpu_bind(text), FOUR_GPUS, local_id)) <= {2, 3, 6, 7}
        assert task_gpus(parse_gpu_bind(text), Share(), local_id) == []
