import os
import resource

import pytest


def output_of(cluster, *arguments, **options):
    job = cluster.submit(*arguments, **options)
    cluster.finish(job)
    return cluster.log(job)


@pytest.mark.parametrize(
    ("commands", "phrase"),
    [
        ("sbatch .", "Is a directory"),
        ("sbatch /bin/sh", "does not look like a batch script"),
        ("sbatch /dev/zero", "too large"),
        ("yes '#!/bin/sh' | sbatch", "too large"),
        ("sbatch <&-", "Batch script is empty"),
        ("sbatch --wrap true word", "Script arguments not permitted"),
        ("sbatch --nodefile missing --wrap true", "Unable to open file missing"),
        ("mkdir gone; cd gone; rmdir ../gone; sbatch --wrap true", "working directory has been deleted"),
    ],
)
def test_bad_input_gets_one_line_and_no_job(cluster, commands, phrase):
    result = cluster.sh(commands, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert phrase in result.stderr
    assert cluster.out("squeue", "-h") == ""


def test_a_script_may_choose_the_status_of_a_refusal(cluster):
    result = cluster.run("sbatch", "-p", "nowhere", "--wrap", "true", env={"SLURM_EXIT_ERROR": "70"}, check=False)
    assert result.returncode == 70
    assert result.stderr.startswith("sbatch: error: Batch job submission failed: Invalid partition name specified")


def test_a_script_is_found_on_path(cluster):
    (cluster.work / "bin").mkdir()
    cluster.script("echo found", "bin/tool.sh")
    assert output_of(cluster, "tool.sh", env={"PATH": f"{cluster.environ['PATH']}:{cluster.work}/bin"}) == "found\n"


def test_names_and_arguments_need_not_be_utf8(cluster):
    script = cluster.script('printf "%s|%s" "$1" "$SLURM_JOB_NAME"', "odd\udcff.sh")
    assert output_of(cluster, os.fsencode(script), b"\xfe") == "\udcfe|odd\udcff.sh"


def test_nodes_can_be_listed_in_files(cluster):
    (cluster.work / "nodes").write_text("# The second.\nnode2\nnode2\n")
    assert output_of(cluster, "--nodefile=nodes", "--wrap", "echo $SLURM_JOB_NODELIST") == "node2\n"
    (cluster.work / "nodes").write_text("node1")
    assert output_of(cluster, "--exclude=./nodes", "--wrap", "echo $SLURM_JOB_NODELIST") == "node2\n"


def test_an_export_file_replaces_the_callers_variables(cluster):
    (cluster.work / "variables").write_bytes(b"A=one\ntwo\0")
    job = cluster.sh("""B=own sbatch --parsable --export-file=7 --wrap 'echo "$A ${B-unset}"' 7<variables""").stdout
    cluster.finish(job.strip())
    assert cluster.log(job.strip()) == "one\ntwo unset\n"


def test_only_the_chosen_limits_are_propagated(cluster):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    assert output_of(cluster, "--wrap", "ulimit -n", preexec_fn=lower_limit) == "321\n"
    assert output_of(cluster, "--propagate=STACK", "--wrap", "ulimit -n", preexec_fn=lower_limit) != "321\n"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--array=1-3", "--wrap", "exit $((SLURM_ARRAY_TASK_ID % 3))"], 2), (["--wrap", "kill -KILL $$"], 1)],
)
def test_wait_gives_the_worst_status(cluster, arguments, status):
    assert cluster.run("sbatch", "--wait", *arguments, check=False).returncode == status


def test_a_job_outlives_the_sbatch_that_waits_for_it(cluster):
    sbatch = cluster.start("sbatch", "--wait", "--parsable", "--wrap", "until [ -e stop ]; do sleep 0.05; done")
    job = sbatch.stdout.readline().strip()
    sbatch.kill()
    sbatch.wait()
    (cluster.work / "stop").touch()
    assert cluster.finish(job) == "COMPLETED"
