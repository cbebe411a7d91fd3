"""Real builds, from wheels that are made here, and the ends of a run that take a cluster of their own."""

import os
from pathlib import Path

import pytest

from stoker_agent.cgroups import probe
from tests.support.cluster import STOKER, need, wait_until
from tests.support.containers import ONE_NODE, image_option
from tests.support.outputs import curves, record, so_far, stored, write_wheel

SHOW = "PYTHONPATH=. python -c 'import stoker, tiny; print(tiny.VERSION); stoker.log(step=1, loss=2)'"


@pytest.fixture
def offline(tmp_path):
    """Variables that leave pip two releases of `tiny`, and nothing else."""
    for version in ("1.0", "2.0"):
        write_wheel(tmp_path, "tiny", version)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}


def outcome(cluster, job):
    """What it printed, and whether it built its environment itself."""
    assert cluster.finish(job) == "COMPLETED", stored(cluster, job)
    files = stored(cluster, job)
    return files["stdout.txt"].strip(), "building environment" in files["execution.log"]


def test_packages_are_built_once_for_each_content(cluster, offline):
    def submit():
        return cluster.submit("--snapshot", "-w", "node1", "--wrap", SHOW, env=offline)

    (cluster.work / "requirements.txt").write_text("stoker @ file:///absent\r\ntiny==1.0\r\n", encoding="utf-16")
    together = [submit(), submit()]
    assert sorted(outcome(cluster, job) for job in together) == [("1.0", False), ("1.0", True)]
    assert (record(cluster, together[1]).packages, curves(cluster, together[1])) == (["tiny==1.0"], {"loss": {1: 2}})

    (cluster.work / "train.py").write_text("# An edit of the program.")
    assert outcome(cluster, submit()) == ("1.0", False)
    (cluster.work / "requirements.txt").write_text("stoker==0.1\ntiny\n")
    assert outcome(cluster, submit()) == ("2.0", True)


def test_a_failed_build_shows_its_log_and_is_tried_again(cluster, offline):
    (cluster.work / "requirements.txt").write_text("tiny==3.0\n")
    job = cluster.submit("--snapshot", "-w", "node1", "--wrap", SHOW, env=offline)
    assert cluster.finish(job) == "FAILED"
    assert "tiny==3.0" in stored(cluster, job)["stderr.txt"] and "tiny==3.0" in cluster.out(STOKER, "why", job)
    write_wheel(Path(offline["PIP_FIND_LINKS"]), "tiny", "3.0")
    job = cluster.submit("--snapshot", "-w", "node1", "--wrap", SHOW, env=offline)
    assert outcome(cluster, job) == ("3.0", True)


def test_a_project_gets_the_versions_of_its_lock_and_its_own_sources(cluster, offline):
    write_wheel(cluster.work / "wheels", "tiny", "1.0")
    project = "[project]\nname = 'p'\nversion = '1'\ndependencies = ['tiny']\n"
    (cluster.work / "pyproject.toml").write_text(f"{project}[tool.uv]\nno-index = true\nfind-links = ['wheels']\n")
    cluster.run(STOKER.with_name("uv"), "lock", "--no-cache")
    write_wheel(cluster.work / "wheels", "tiny", "2.0")
    (cluster.work / "src").mkdir()
    (cluster.work / "src" / "mine.py").write_text("import tiny; print(tiny.VERSION)")
    job = cluster.submit("--snapshot", "-N2", "--wrap", "srun python -m mine", env=offline | {"PIP_FIND_LINKS": None})
    assert outcome(cluster, job) == ("1.0\n1.0", True)


def test_what_a_setup_makes_in_the_copy_is_kept_for_that_snapshot_alone(cluster):
    def run():
        job = cluster.submit("--snapshot", "-w", "node1", "--setup=cat *.c > built", "--wrap", "cat built")
        return *outcome(cluster, job), "built" in stored(cluster, job)

    (cluster.work / "main.c").write_text("one")
    assert [run(), run()] == [("one", True, False), ("one", False, False)]
    (cluster.work / "main.c").write_text("two")
    assert run() == ("two", True, False)


def test_packages_are_built_inside_a_container_without_root(make_cluster, other_user, images):
    cluster = make_cluster(config=ONE_NODE.format("enforce = false"), user=other_user)
    write_wheel(cluster.work / "wheels", "tiny", "1.0")
    (cluster.work / "requirements.txt").write_text("tiny\n")
    # The image has no Python, so it borrows the host's.
    need("/usr/bin/python3")
    borrowed = filter(os.path.exists, ("/usr/bin", "/usr/lib", "/lib", "/lib64"))
    folders = ",".join(f"{folder}:{folder}:ro" for folder in borrowed)
    container = [image_option(images.oci_archive), f"--container-mounts={folders}"]
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(cluster.work / "wheels")}
    job = cluster.submit("--snapshot", *container, "--wrap", f"srun env {SHOW}", env=offline)
    state = cluster.finish(job)
    assert (cluster.out(STOKER, "logs", job), state) == ("1.0", "COMPLETED")
    assert '"loss": 2' in cluster.out(STOKER, "logs", job, "--file", "metrics.jsonl")


def test_a_run_that_runs_out_of_memory_keeps_its_results(make_cluster):
    if "memory" not in probe()[1]:
        pytest.skip("needs a memory cgroup to write to")
    cluster = make_cluster(config=ONE_NODE.format("enforce = true"))
    hog = "python -c 'b\"x\" * 2**29'"
    running = cluster.submit("--snapshot", "--mem=100", "--wrap", f"echo saved > model; {hog}")
    building = cluster.submit("--snapshot", "--mem=100", f"--setup={hog}", "--wrap", "true")
    assert (cluster.finish(running), stored(cluster, running)["model"]) == ("OUT_OF_MEMORY", "saved\n")
    assert cluster.finish(building) == "FAILED" and "ran out of memory" in cluster.out(STOKER, "why", building)


def test_another_users_run_touches_files_as_that_user(make_cluster, other_user):
    cluster = make_cluster(config=ONE_NODE.format("enforce = false"))
    write_wheel(cluster.work / "wheels", "tiny", "1.0")
    (cluster.work / "requirements.txt").write_text("--no-index\n./wheels/tiny-1.0-py3-none-any.whl\n")
    script = f"srun env {SHOW}; ln -s {cluster.layout.store} taken; stat -c %U . $VIRTUAL_ENV/bin"
    job = cluster.submit("--snapshot", "--wrap", script, user=other_user)
    assert cluster.finish(job) == "COMPLETED"
    assert cluster.out(STOKER, "logs", job, user=other_user).split() == ["1.0", other_user, other_user]
    assert cluster.out(STOKER, "logs", job, "--file", "stdout-0.txt", user=other_user) == "1.0"
    assert "SQLite" not in cluster.run(STOKER, "logs", job, "--file", "taken", user=other_user, check=False).stdout


def test_results_over_the_quota_stay_on_the_node(make_cluster):
    cluster = make_cluster(config=ONE_NODE.format('enforce = false\n[artifacts]\nquota = "1M"'))
    job = cluster.submit("--snapshot", "--retain=5m", "--wrap", "echo done; head -c 3000000 /dev/urandom > model")
    assert cluster.finish(job) == "FAILED"
    assert "its results were not stored" in " ".join(cluster.out(STOKER, "why", job).split())
    assert stored(cluster, job)["stdout.txt"] == "done\n"
    cluster.run(STOKER, "cp", f"{job}:..", "rescued")
    assert (cluster.work / "rescued" / "work" / "model").exists()
    cluster.run(STOKER, "release", job)
    cluster.down()
    assert [model.stat().st_size for model in cluster.root.glob("nodes/n1/runs/*/jobs/*/work/model")] == [3000000]


def test_keras_reports_each_epoch_while_it_trains(cluster):
    (cluster.work / "train.py").write_text("""
import time, keras, numpy
model = keras.Sequential([keras.layers.Dense(2, activation="softmax")])
model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
def pause(epoch, logs):
    if epoch == 1:
        print(logs["val_accuracy"], logs["loss"])
        time.sleep(600)
callbacks = [keras.callbacks.TensorBoard("logs/today"), keras.callbacks.LambdaCallback(on_epoch_end=pause)]
model.fit(numpy.eye(8), numpy.arange(8) % 2, epochs=3, validation_split=0.5, callbacks=callbacks, verbose=0)
""")
    job = cluster.submit("--snapshot", "--wrap", "python train.py")
    wait_until(lambda: 1 in curves(cluster, job).get("val_loss", ()), "the second epoch", timeout=100)
    accuracy, loss = map(float, wait_until(lambda: so_far(cluster, job, "stdout.txt").split(), "its own figures"))
    wait_until(lambda: 1 in curves(cluster, job).get("loss", ()), "its training metrics")
    found = curves(cluster, job)
    assert set(found) == {"accuracy", "loss", "val_accuracy", "val_loss", "learning_rate"}
    assert (found["val_accuracy"][1], found["loss"][1]) == pytest.approx((accuracy, loss))
