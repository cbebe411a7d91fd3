"""The options of sbatch, srun and salloc."""

import signal

import pytest

from stoker.directives import with_directives
from stoker.errors import StokerError
from stoker.options.job import parse_salloc, parse_sbatch, parse_srun
from stoker.options.merge import overlay
from stoker_protos.job_pb2 import Distribution, JobRequest, StepSpec

NOW = 1_900_000_000
JOB = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NAME": "outer",
    "SLURM_JOB_NUM_NODES": "2",
    "SLURM_NTASKS": "8",
    "SLURM_NTASKS_PER_NODE": "4",
}


def sbatch(line, **environ):
    return with_directives(b"", parse_sbatch(line.split(), environ, NOW)[0])


def srun(line, **environ):
    return parse_srun([*line.split(), "true"], environ, NOW)[0]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("-N2-4 -n8 -c2", {"min_nodes": 2, "max_nodes": 4, "tasks": 8, "cpus_per_task": 2}),
        ("-N2-4 --use-min-nodes", {"min_nodes": 2, "max_nodes": 2}),
        ("-N4 -n2", {"min_nodes": 2, "max_nodes": 2, "tasks": 2}),
        ("--mem=0 -t0", {"memory_per_node_mb": 0, "time_limit_minutes": 0}),
        ("--gres=gpu", {"gres_gpus": {"count": 1}}),
        ("--gres=gpu:a100:2,nvme:10G", {"gres_gpus": {"type": "a100", "count": 2}, "other_gres": ["nvme"]}),
        ("--gres=gpu:2,nvme --gres=none", {"gres_gpus": {}}),
        ("--tres-per-task=cpu=4,gres/gpu:a100=2", {"cpus_per_task": 4, "gpus_per_task": {"type": "a100", "count": 2}}),
        ("-p a -p b,c", {"partitions": ["b", "c"]}),
        ("-m cyclic:block,NoPack", {"distribution": {"kind": Distribution.CYCLIC}}),
        ("-m plane=2", {"distribution": {"kind": Distribution.PLANE, "plane_size": 2}}),
        ("--signal=B:USR1@30", {"warning": {"signal": signal.SIGUSR1, "seconds": 30, "batch_only": True}}),
        ("--signal=TERM", {"warning": {"signal": signal.SIGTERM, "seconds": 60}}),
        ("--begin=now+1hour --nice", {"begin_at": NOW + 3600, "nice": 100}),
        ("--mail-type=end --mail-type=fail,END", {"mail_types": ["END", "FAIL"]}),
        ("--mail-type=ALL", {"mail_types": ["BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND"]}),
        ("--requeue --no-requeue -i none", {"requeue": False, "input": b"/dev/null"}),
        ("--retain=1h --retain-on=failure", {"retain_seconds": 3600, "retain_only_on_failure": True}),
        ("-J caf\udce9", {"name": b"caf\xe9"}),
        ("--hint=nomultithread --tmp=1G", {}),
    ],
)
def test_options_fill_the_request(line, fields):
    assert sbatch(line).request == JobRequest(**fields)


@pytest.mark.parametrize(
    ("line", "phrase", "status"),
    [
        ("--time=soon", "Invalid --time specification", 255),
        ("--mem=1.5G", "Invalid --mem specification", 255),
        ("--tmp=x", "Invalid --tmp specification", 255),
        ("-N2-1", "Invalid node count specification", 255),
        ("-n0", "Invalid numeric value", 1),
        ("--gres=gpu:x:y", "Invalid generic resource (gres) specification", 1),
        ("--array=0-1000000000000", "Invalid job array specification", 1),
        ("-d afterok", "Job dependency problem", 1),
        ("-w n[1-9999999999]", "Invalid node name specified", 1),
        ("--mem=1 --mem-per-cpu=1", "mutually exclusive", 1),
        ("-c1 --cpus-per-gpu=1", "mutually exclusive", 1),
        ("--exclusive -s", "mutually exclusive", 1),
        ("-N2 -C [a|b]", "only with --nodes=1", 1),
        ("--bb=x", "--bb is not supported", 255),
        ("-n1 : -n2 job.sh", "heterogeneous jobs are not supported", 1),
    ],
)
def test_refusals_have_slurms_phrase_and_status(line, phrase, status):
    with pytest.raises(StokerError) as refusal:
        sbatch(line)
    assert phrase in str(refusal.value)
    assert refusal.value.exit_status == status


def test_words_after_the_script_are_its_own():
    options, operands = parse_sbatch(["-H", "job.sh", "-J", ":", "--", "x"], {}, NOW)
    assert (options.request, operands) == (JobRequest(hold=True), ["job.sh", "-J", ":", "--", "x"])


def test_each_command_reads_its_own_variables():
    environ = {"SBATCH_ACCOUNT": "batch", "SALLOC_ACCOUNT": "alloc", "SLURM_ACCOUNT": "run"}
    accounts = [parse([], environ, NOW)[0].request.account for parse in (parse_sbatch, parse_salloc, parse_srun)]
    assert accounts == ["batch", "alloc", "run"]
    assert sbatch("", **JOB).request == JobRequest()


def test_a_typed_option_displaces_a_variable_that_it_excludes():
    assert sbatch("--mem-per-cpu=1", SBATCH_MEM_PER_NODE="2").request == JobRequest(memory_per_cpu_mb=1)
    assert sbatch("-c2", SBATCH_CPUS_PER_GPU="3").request == JobRequest(cpus_per_task=2)
    assert sbatch("-t5", SBATCH_TIMELIMIT="junk").request == JobRequest(time_limit_minutes=5)


@pytest.mark.parametrize(
    ("line", "nodes", "tasks", "per_node", "warns"),
    [
        ("", 2, 8, 4, False),
        ("-n1", 1, 1, 0, False),
        ("-n3", 2, 3, 0, False),
        ("-N1", 1, 0, 4, False),
        ("-N2 --ntasks-per-node=1", 2, 0, 1, False),
        ("--ntasks-per-node=1", 2, 8, 0, True),
        ("-N2 -n1", 1, 1, 0, True),
    ],
)
def test_a_step_inherits_what_is_not_contradicted(line, nodes, tasks, per_node, warns):
    options = srun(line, **JOB)
    request = options.request
    assert (request.min_nodes, request.tasks, request.tasks_per_node) == (nodes, tasks, per_node)
    assert bool(options.warnings) == warns
    assert (options.job.job_id, request.name) == (7, b"")


def test_a_steps_own_gpus_displace_the_jobs():
    request = srun("--gpus-per-task=1", SLURM_JOB_ID="7", SLURM_GPUS="4", SLURM_GPUS_PER_NODE="2").request
    assert request == JobRequest(gpus_per_task={"count": 1})


def test_a_plane_is_inherited_with_its_size():
    assert srun("", SLURM_DISTRIBUTION="plane", SLURM_DIST_PLANESIZE="3").request.distribution.plane_size == 3


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("-c2", {"exact": True}),
        ("-c2 --whole", {}),
        ("--exclusive", {"exact": True}),
        ("-K --mpi=pmi2 --overlap", {"kill_on_bad_exit": True, "pmi": True, "overlap": True}),
        ("-K0 --pty", {"whole_lines": False}),
        ("-i3", {"stdin": StepSpec.TO_ONE, "stdin_rank": 3}),
        ("-c2 --external-launcher", {"overlap": True, "cpu_bind": "none", "gpu_bind": "none"}),
    ],
)
def test_options_fill_the_step(line, fields):
    assert srun(line, **JOB).step == StepSpec(**{"whole_lines": True} | fields)


def test_overlay_replaces_whole_fields():
    base = JobRequest(name=b"a", partitions=["p"], gpus={"type": "t", "count": 2}, other_gres=["x"], cpus_per_gpu=2)
    top = JobRequest(partitions=["q"], gpus={"count": 1}, gres_gpus={"count": 1}, cpus_per_task=1)
    top_with_name = JobRequest(name=b"a")
    top_with_name.MergeFrom(top)
    assert overlay(base, top) == top_with_name
    assert base.partitions == ["p"]
