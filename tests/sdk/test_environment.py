import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import StokerError
from stoker.environment import (
    as_entries,
    exported,
    from_entries,
    job_variables,
    per_node,
    without_scheduler_variables,
    witnessed,
)
from stoker_protos.job_pb2 import ArrayMembership, Distribution, GpuCount, Job, JobRequest, Share, User

CALLER = {"A": "1", "B": "2", "SLURM_TIME_FORMAT": "relative"}


def job(**request):
    allocation = [Share(node=f"n{number}", cpus=range(tasks), tasks=tasks) for number, tasks in enumerate((2, 2, 1))]
    return Job(id=7, user=User(name="root"), request=JobRequest(name=b"x", **request), allocation=allocation)


def passed_on(text, command, environ=CALLER):
    return from_entries(exported(environ, text, command)[0])


@pytest.mark.parametrize(
    ("text", "variables", "login_defaults"),
    [
        ("all", {"A": "1", "B": "2"}, False),
        ("NONE", {}, True),
        ("NIL", {}, False),
        ("A,UNSET,,C=k=v", {"A": "1", "C": "k=v"}, True),
        ("A=9,ALL,C=", {"A": "9", "B": "2", "C": ""}, False),
        ("""C='1,2',"D=3,4",E=it's""", {"C": "'1,2'", "D": "3,4", "E": "it's"}, True),
    ],
)
def test_sbatch_export(text, variables, login_defaults):
    assert passed_on(text, "sbatch") == variables | {"SLURM_TIME_FORMAT": "relative", "SLURM_EXPORT_ENV": text}
    assert exported(CALLER, text, "sbatch")[1] == login_defaults


def test_by_default_everything_is_exported_and_nothing_added():
    assert passed_on("", "sbatch") == CALLER


def test_in_srun_the_callers_value_beats_one_listed_with_all():
    assert passed_on("ALL,A=9,C=3", "srun") == CALLER | {"C": "3"}


def test_an_export_without_a_name_is_refused():
    with pytest.raises(StokerError, match="NAME=VALUE"):
        exported(CALLER, "=3", "sbatch")


@given(st.text(alphabet="A,='\"\\ \udcff"), st.sampled_from(["sbatch", "srun"]))
def test_any_export_gives_entries_or_a_refusal(text, command):
    with contextlib.suppress(StokerError):
        entries, _ = exported(CALLER, text, command)
        assert as_entries(from_entries(entries)) == entries


def test_bytes_that_are_not_utf8_survive():
    entries = [b"N\xe9=\xff=\n"]
    assert as_entries(from_entries(entries)) == entries


def test_counts_per_node_fold_only_when_adjacent():
    assert per_node([2, 2, 2, 1, 2]) == "2(x3),1,2"


def test_a_task_count_is_set_only_if_one_was_asked_for():
    assert "SLURM_NTASKS" not in job_variables(job(), "c")
    assert job_variables(job(tasks_per_node=2), "c")["SLURM_NTASKS"] == "5"


def test_without_a_task_count_each_node_offers_as_many_as_fit():
    whole_node = Job(request=JobRequest(cpus_per_task=2), allocation=[Share(node="n", cpus=range(9), tasks=1)])
    assert job_variables(whole_node, "c")["SLURM_TASKS_PER_NODE"] == "4"


def test_options_are_repeated_as_they_were_given():
    variables = job_variables(
        job(memory_per_node_mb=500, tasks=5, cpus_per_task=2, gpus_per_task=GpuCount(type="a100", count=1)), "c"
    )
    assert variables.items() >= {
        ("SLURM_JOB_UID", "0"),
        ("SLURM_JOB_NODELIST", "n[0-2]"),
        ("SLURM_TASKS_PER_NODE", "2(x2),1"),
        ("SLURM_MEM_PER_NODE", "500"),
        ("SLURM_GPUS_PER_TASK", "a100:1"),
        ("SLURM_TRES_PER_TASK", "cpu=2,gres/gpu:a100=1"),
    }


@pytest.mark.parametrize("memory", ["memory_per_node_mb", "memory_per_cpu_mb", "memory_per_gpu_mb"])
def test_a_nested_job_gets_nothing_that_describes_the_outer_one(memory):
    counts = dict.fromkeys(["tasks", "tasks_per_node", "tasks_per_gpu", "cpus_per_task", "cpus_per_gpu", memory], 1)
    gpus = dict.fromkeys(["gpus", "gpus_per_node", "gpus_per_task"], GpuCount(count=1))
    words = dict.fromkeys(["account", "qos", "reservation", "dependency", "licenses"], "w")
    outer = job(**counts, **gpus, **words, overcommit=True, append=True, distribution=Distribution(plane_size=2))
    outer.MergeFrom(Job(attempt=1, array=ArrayMembership(job_id=5), master_address="h", master_port=1))
    outer.MergeFrom(Job(submit_directory=b"/", submit_host="h"))
    assert passed_on("", "sbatch", CALLER | job_variables(outer, "c") | witnessed({"TMPDIR": "/t"})) == CALLER


def test_a_value_that_the_script_changed_is_the_users():
    assert without_scheduler_variables(witnessed({"TMPDIR": "/ours"}) | {"TMPDIR": "/mine"}) == {"TMPDIR": "/mine"}


def test_outside_a_job_slurms_input_variables_are_the_users():
    environ = {"SLURM_NTASKS": "4", "SLURM_EXPORT_ENV": "ALL"}
    assert without_scheduler_variables(environ) == environ
