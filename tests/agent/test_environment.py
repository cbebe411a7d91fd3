"""What a script, a task, a shell and a hook see."""

from dataclasses import replace
from pathlib import Path
from pwd import struct_passwd

import pytest

from stoker.binding import Processor
from stoker.environment import as_entries, exported, from_entries
from stoker.layout import Layout
from stoker_agent.core.environment import (
    SYSTEM_PATH,
    NodeFacts,
    batch_environment,
    epilog_environment,
    prolog_environment,
    shell_environment,
    task_settings,
)
from stoker_protos.job_pb2 import Exit, Gpu, GpuCount, Inheritance, Job, JobRequest, Share, Step, StepSpec, User

FIRST = NodeFacts(
    name="n1",
    cluster_name="lab",
    layout=Layout(Path("/stoker")),
    scratch="/tmp/first",
    account=struct_passwd(("ada", "x", 1000, 100, "", "/home/ada", "/bin/zsh")),
    gpus_confined=False,
    topology=[Processor(number) for number in (0, 4, 1, 5)],
)
SECOND = replace(FIRST, name="n2", scratch="/tmp/second")
JOB = Job(
    id=7,
    master_address="10.0.0.1",
    user=User(name="ada", uid=501),
    request=JobRequest(name=b"train", tasks_per_node=2, memory_per_cpu_mb=100),
    allocation=[
        Share(node="n1", cpus=[0, 1], tasks=2, gpus=[Gpu(index=0)]),
        Share(node="n2", cpus=[2, 3], tasks=2, gpus=[Gpu(index=2), Gpu(index=3)]),
    ],
)


def inheriting(variables):
    return Inheritance(environment=as_entries(variables))


def script(**submitted):
    return batch_environment(JOB, inheriting(submitted), FIRST)


def tasks(caller, facts=SECOND, spec=None, gpus=(2, 3), **request):
    """Two tasks on the second node, from an srun whose environment is `caller`."""
    layout = [Share(node="n2", cpus=[2, 3], ranks=[0, 1], gpus=[Gpu(index=index) for index in gpus])]
    step = Step(id=3, request=JobRequest(**request), spec=spec, layout=layout)
    return task_settings(JOB, step, inheriting(caller), facts)


def task(caller, **options):
    return tasks(caller, **options)[1].environment


def test_the_clusters_commands_are_always_on_the_path():
    assert script(PATH="/venv/bin")["PATH"] == "/stoker/bin:/venv/bin"
    assert script(PATH="/venv/bin:/stoker/bin")["PATH"] == "/venv/bin:/stoker/bin"
    assert script()["PATH"] == f"/stoker/bin:{SYSTEM_PATH}"


def test_login_variables_lie_under_the_exported_ones():
    environment = batch_environment(JOB, Inheritance(environment=[b"SHELL=/bin/sh"], login_defaults=True), FIRST)
    assert [environment[name] for name in ("HOME", "USER", "SHELL")] == ["/home/ada", "ada", "/bin/sh"]


def test_the_users_id_is_that_of_this_node():
    assert script()["SLURM_JOB_UID"] == task({})["SLURM_JOB_UID"] == "1000"


def test_each_node_gives_its_own_tmpdir_unless_the_user_has_set_one():
    assert (script()["TMPDIR"], task(script())["TMPDIR"]) == ("/tmp/first", "/tmp/second")
    assert task(script(TMPDIR="/mine"))["TMPDIR"] == "/mine"
    assert task(script() | {"TMPDIR": "/set/by/the/script"})["TMPDIR"] == "/set/by/the/script"


def test_sizes_describe_the_step_and_the_node_list_stays_the_jobs():
    assert task(script()).items() >= {
        ("SLURM_PROCID", "1"),
        ("SLURM_NODEID", "0"),
        ("SLURM_NTASKS", "2"),
        ("SLURM_NNODES", "1"),
        ("SLURM_STEP_NODELIST", "n2"),
        ("SLURM_JOB_NODELIST", "n[1-2]"),
        ("SLURM_JOB_GPUS", "2,3"),
        ("SLURM_LAUNCH_NODE_IPADDR", "10.0.0.1"),
    }


def test_preserve_env_keeps_the_jobs_sizes():
    environment = task(script(), spec=StepSpec(keep_counts=True))
    assert [environment[f"SLURM_{name}"] for name in ("NNODES", "NTASKS", "STEP_NUM_TASKS")] == ["2", "4", "2"]


def test_what_a_script_unsets_or_renames_stays_so():
    caller = script() | {"SLURM_JOB_NAME": "bash"}
    del caller["SLURM_NTASKS_PER_NODE"]
    assert task(caller)["SLURM_JOB_NAME"] == "bash"
    assert "SLURM_NTASKS_PER_NODE" not in task(caller)


def test_a_step_started_from_another_job_keeps_nothing_of_that_one():
    environment = task({"SLURM_JOB_ID": "9", "SLURM_JOB_NAME": "other", "SLURM_ARRAY_TASK_ID": "4"})
    assert (environment["SLURM_JOB_ID"], environment["SLURM_JOB_NAME"]) == ("7", "train")
    assert "SLURM_ARRAY_TASK_ID" not in environment


def test_a_task_has_one_form_of_memory():
    assert [name for name in task(script(), memory_per_node_mb=50) if "_MEM_" in name] == ["SLURM_MEM_PER_NODE"]


@pytest.mark.parametrize(("confined", "visible"), [(False, "3"), (True, "1")])
def test_a_tasks_gpu_is_counted_among_those_that_the_job_can_open(confined, visible):
    environment = task(script(), facts=replace(SECOND, gpus_confined=confined), gpus_per_task=GpuCount(count=1))
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["SLURM_STEP_GPUS"]) == (visible, "3")


def test_a_step_without_gpus_sees_none():
    environment = task(script(CUDA_VISIBLE_DEVICES="0,1,2,3"), gpus=())
    assert environment["CUDA_VISIBLE_DEVICES"] == ""
    assert not {"SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"} & environment.keys()


def test_tasks_are_bound_to_processors_only_on_request():
    assert [(setting.processors, setting.notice) for setting in tasks({})] == [([], "")] * 2
    assert [(setting.processors, setting.notice) for setting in tasks({}, spec=StepSpec(cpu_bind="v,cores"))] == [
        ([1], "cpu-bind: task 0 on n2 uses CPU 1\n"),
        ([5], "cpu-bind: task 1 on n2 uses CPU 5\n"),
    ]


def test_a_binding_that_misses_the_step_says_so():
    _, missed = tasks({}, spec=StepSpec(gpu_bind="map_gpu:0,5"))
    assert missed.environment["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert missed.notice == "gpu-bind: map_gpu names none of the step's GPUs, so task 1 on n2 uses GPU 2,3\n"


def test_an_sbatch_inside_a_task_starts_clean():
    inside = task(script(MINE="1"), spec=StepSpec(pmi=True))
    assert inside["PMI_RANK"] == "1"
    entries, _ = exported(inside, "", "sbatch")
    # A node sets all of the others afresh for a script.
    assert from_entries(entries).keys() == {"MINE", "PATH", "STOKER_DIR", "ENVIRONMENT", "HOSTNAME"}


@pytest.mark.parametrize(("holds_gpus", "visible"), [(True, "2,3"), (False, "")])
def test_a_shell_sees_gpus_only_while_the_job_holds_them(holds_gpus, visible):
    environment = shell_environment(JOB, inheriting({"TERM": "dumb"}), SECOND, [b"TERM=xterm"], holds_gpus=holds_gpus)
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["TERM"]) == (visible, "xterm")
    assert (environment["TMPDIR"], environment["HOME"]) == ("/tmp/second", "/home/ada")


def test_hooks_run_outside_the_job_and_get_the_nodes_own_gpu_numbers():
    assert prolog_environment(JOB, replace(SECOND, gpus_confined=True))["CUDA_VISIBLE_DEVICES"] == "2,3"
    epilog = epilog_environment(JOB, SECOND, Exit(code=3))
    assert (epilog["SLURM_JOB_EXIT_CODE"], epilog["SLURM_JOB_EXIT_CODE2"]) == ("768", "3:0")


def test_hooks_are_told_of_the_log_and_the_user():
    told = prolog_environment(JOB, FIRST)
    assert told["SLURM_JOB_STDOUT"].endswith(f"slurm-{JOB.id}.out")
    assert (told["SLURM_UID"], told["SLURM_JOB_RESTART_COUNT"]) == ("1000", str(JOB.attempt))
