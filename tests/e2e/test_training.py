"""Real training with TensorFlow: the demo, and the same program while every daemon is killed under it.

They train on a sample of 5,000 digits, or on all of MNIST if STOKER_TEST_MNIST is the path of mnist.npz.
"""

import gzip
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cluster import clean_environment, missing, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "mnist"
FULL_SET = os.environ.get("STOKER_TEST_MNIST")
DATA = ["--data", os.path.abspath(FULL_SET)] if FULL_SET else []
LEAST_ACCURACY = 98.5 if FULL_SET else 93
TRAINING_SECONDS = 900

pytestmark = [pytest.mark.timeout(2 * TRAINING_SECONDS), pytest.mark.xdist_group("training")]


def need_packages(*packages):
    for package in packages:
        if not find_spec(package):
            missing(package)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    need_packages("tensorflow", "tensorboard", *([] if FULL_SET else ["mlxtend"]))
    work = tmp_path_factory.mktemp("demo")
    command = [sys.executable, EXAMPLE / "demo.py", "--directory", work, *DATA]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return SimpleNamespace(work=work, output=result.stdout, log=(work / "mnist_train_1.out").read_text())


def training_lines(log):
    """Without the lines in which TensorFlow, on some machines, describes its hardware with the time of day."""
    return [line for line in log.splitlines() if not re.match(r"[IWE]\d{4} |\d{4}-\d\d-\d\d ", line)]


def test_the_demo_trains_and_steps_into_the_ended_job(demo):
    accuracy = re.search(r"Test accuracy: ([\d.]+)%", demo.log)[1]
    assert float(accuracy) >= LEAST_ACCURACY
    assert f"reads {accuracy}% of the test digits" in demo.output
    assert all(line in demo.output for line in training_lines(demo.log))
    assert re.search(r"In job 1:\n.*mnist\.keras", demo.output)
    assert list((demo.work / "tensorboard" / "1" / "train").glob("events.out.tfevents.*"))


def test_killing_every_daemon_changes_neither_the_log_nor_the_result(demo, make_cluster):
    cluster = make_cluster()
    script = cluster.script(
        "#SBATCH --job-name=mnist_cnn_tb   # Job name.\n"
        f"#SBATCH --output={cluster.work}/mnist_train_%j.out   # Output and errors.\n"
        f'srun {sys.executable} {EXAMPLE}/mnist_train.py "$@"'
    )
    job = cluster.submit(*(["--gpus=1"] if "with a GPU" in demo.log else []), script, *DATA)
    log = f"mnist_train_{job}.out"

    wait_until(lambda: "Epoch 1/" in cluster.read(log), "the first epoch", TRAINING_SECONDS)
    cluster.kill_controller()
    cluster.kill_agent()
    cluster.kill_command_server()
    cluster.up()

    assert cluster.finish(job, TRAINING_SECONDS) == "COMPLETED"
    assert training_lines(cluster.read(log)) == training_lines(demo.log)
    steps = cluster.out("sacct", "-nP", "-j", job, "-o", "JobID,State,ExitCode").split()
    assert steps == [f"{job}{step}|COMPLETED|0:0" for step in ("", ".batch", ".0")]


def test_the_example_resumes_after_a_forced_drain(make_cluster):
    need_packages("tensorflow", "tensorboard", "mlxtend")
    cluster = make_cluster()
    shutil.copy(EXAMPLE / "mnist_train.py", cluster.work)
    sample = metadata.distribution("mlxtend").locate_file("mlxtend/data/data/mnist_5k.csv.gz")
    digits = gzip.compress(b"".join(gzip.decompress(sample.read_bytes()).splitlines(keepends=True)[::25]))
    # The first attempt waits at this pipe with its handler set, so the drain cannot come too early or too late.
    os.mkfifo(data := cluster.work / "digits.csv.gz")
    job = cluster.submit(EXAMPLE / "job.sh", "--data", data)
    log, node = f"mnist_train_{job}.out", f"NodeName={cluster.nodes[0]}"
    with data.open("wb") as pipe:
        cluster.run("scontrol", "update", node, "State=DRAIN", "Reason=test", "Force=yes")
        wait_until(lambda: "Signalled" in cluster.read(log), "the handler")
        pipe.write(digits)
    data.unlink()
    data.write_bytes(digits)
    cluster.run("scontrol", "update", node, "State=RESUME")

    assert cluster.finish(job, TRAINING_SECONDS) == "COMPLETED"
    story = re.findall(r"^(Training|Epoch \d|Saved after epoch \d|Test accuracy)", cluster.read(log), re.M)
    later = [f"Epoch {epoch}" for epoch in range(2, 6)]
    assert story == ["Training", "Epoch 1", "Saved after epoch 1", "Training", *later, "Test accuracy"]
    assert "Skipping variable loading" not in cluster.read(log)
