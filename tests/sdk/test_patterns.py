import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.patterns import batch_streams, expand, is_per_task
from stoker_protos.job_pb2 import ArrayMembership, Job, JobRequest, Share, User


def job(array=None, **request):
    request = JobRequest(**{"name": b"train", "directory": b"/work"} | request)
    return Job(id=128, attempt=2, user=User(name="ada"), request=request, array=array, allocation=[Share(node="n1")])


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (b"%j-%x-%u-%N-%n-%t-%r", b"128-train-ada-n2-1-5-2"),
        (b"%J %s", b"128.3 3"),
        (b"%5j %5J %3s %2t", b"00128 00128.3 003 05"),
        (b"%9x %9N", b"train n2"),
        (b"%99j", b"0000000128"),
        (b"%" + b"9" * 5000 + b"j", b"0000000128"),
        (b"%A_%a", b"128_4294967294"),
        (b"100%% %%j", b"100% %j"),
        (b"%z %", b"%z %"),
        (b"a\\%j-%t", b"a%j-%t"),
        (b"a\\\\%j", b"a\\%j"),
        (b"\xff%j", b"\xff128"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_expands_a_steps_file_name(pattern, name):
    assert expand(pattern, job(), step_id=3, node="n2", node_index=1, rank=5) == name


def test_a_batch_script_has_no_step_number():
    assert expand(b"%J %3s", job()) == b"128 batch"


def test_array_fields():
    assert expand(b"%A_%3a %b %j", job(ArrayMembership(job_id=120, task_id=47))) == b"120_047 7 128"


def test_what_is_filled_in_is_not_expanded_again():
    assert batch_streams(job(name=b"%j", directory=b"/50%t", output=b"%x"))[1] == b"/50%t/%j"


@pytest.mark.parametrize(
    ("record", "streams"),
    [
        (job(), (b"/dev/null", b"/work/slurm-128.out", b"/work/slurm-128.out")),
        (job(ArrayMembership(job_id=120, task_id=0)), (b"/dev/null", *[b"/work/slurm-120_0.out"] * 2)),
        (job(input=b"in", output=b"/logs/%N", error=b"e/%j"), (b"/work/in", b"/logs/n1", b"/work/e/128")),
        (job(output=b"none"), (b"/dev/null",) * 3),
    ],
)
def test_batch_streams(record, streams):
    assert batch_streams(record) == streams


def test_only_task_and_node_fields_make_several_files():
    assert all(map(is_per_task, [b"%t", b"a%03n", b"%N", b"%%%t"]))
    assert not any(map(is_per_task, [b"", b"%j.%s", b"%%t", b"\\%t"]))


@given(st.lists(st.sampled_from([b"%", b"\\", b"1", b"t", b"n", b"N", b"j", b"J", b"\xff", b"\n"])).map(b"".join))
def test_tasks_get_different_names_exactly_when_it_says_so(pattern):
    first, second = (expand(pattern, job(), step_id=0, node=f"n{n}", node_index=n, rank=n) for n in (0, 1))
    assert (first != second) == is_per_task(pattern)
