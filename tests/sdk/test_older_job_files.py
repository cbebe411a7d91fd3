"""Batch AI's job.json and Cloud ML's cloudml.yml, translated."""

import json
import subprocess

import pytest
import yaml

from stoker.errors import StokerError
from stoker.training.files import load
from stoker.training.script import render
from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice, Range

ROOT = "$AZ_BATCHAI_JOB_MOUNT_ROOT"
ECHO = {"pythonInterpreterPath": "echo", "pythonScriptFilePath": "train.py"}


@pytest.fixture
def batchai(tmp_path):
    def translate(**properties):
        (tmp_path / "job.json").write_text(json.dumps({"$schema": "a", "properties": properties}, indent=1))
        return load(tmp_path / "job.json", tmp_path)

    return translate


@pytest.fixture
def cloudml(tmp_path):
    def translate(**training_input):
        (tmp_path / "cloudml.yml").write_text(yaml.safe_dump({"trainingInput": training_input}))
        return load(tmp_path / "cloudml.yml")

    return translate


def share(name, path=None):
    return {"azureFileUrl": f"https://lab.file.example/{name}?sig=hush", "relativeMountPath": path or name}


def run_task(file, folder, rank=0, **variables):
    environ = {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder), "STOKER_OUTPUT_DIR": str(folder / "out")}
    environ |= {"SLURM_PROCID": str(rank), **variables}
    command = ["sh", "-ec", file.spec.command]
    return subprocess.check_output(command, cwd=folder, env=environ, text=True).strip()


def test_a_batch_ai_job_becomes_options(batchai):
    file = batchai(
        nodeCount="2",
        experimentName="MNIST Train",
        tensorFlowSettings={"pythonScriptFilePath": f"{ROOT}/code/train.py", "workerCount": 4},
        stdOutErrPathPrefix=f"{ROOT}/code/logs",
        mountVolumes={
            "azureFileShares": [share("scripts", "code")],
            "azureBlobFileSystems": [{"containerName": "digits", "relativeMountPath": "data", "credentials": "hush"}],
        },
        containerSettings={"imageSourceRegistry": {"serverUrl": "registry.example", "image": "tf:1"}, "shmSize": "1g"},
        constraints={"maxWallClockTime": "P1DT2H"},
        secrets=[{"name": "KEY", "value": "hush"}],
        priorty=1,
    )
    spec = file.spec
    assert (spec.name, spec.experiment, spec.nodes, spec.image) == (
        "train.py",
        "MNIST-Train",
        2,
        "registry.example/tf:1",
    )
    assert spec.volumes == ("scripts:/mnt/batchai/code", "digits:/mnt/batchai/data")
    logs = "/mnt/batchai/code/logs/%j"
    assert spec.options == (f"--output={logs}/stdout.txt", f"--error={logs}/stderr.txt", "--time=1560", "--ntasks=4")
    notes = "\n".join(file.notes)
    for key in ("secrets", "priorty", "containerSettings.shmSize", "azureBlobFileSystems[0].credentials"):
        assert f"{key} has no meaning here" in notes
    assert "$schema" not in notes and "hush" not in notes + render(spec)


def test_batch_ai_variables_are_set_for_the_program(batchai, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "digits").write_text("5000")
    file = batchai(
        inputDirectories=[{"id": "DATA", "path": "$AZ_BATCHAI_MOUNT_ROOT/data"}],
        outputDirectories=[{"id": "MODEL", "pathPrefix": f"{ROOT}/logs", "pathSuffix": "models"}],
        environmentVariables=[{"name": "NOTE", "value": '`a` "$(b)" $AZ_BATCHAI_TASK_INDEX'}],
        mountVolumes={"azureFileShares": [share("logs"), share("corpus", "text/corpus")]},
        jobPreparation={"commandLine": "cp $AZ_BATCHAI_INPUT_DATA/digits $AZ_BATCHAI_OUTPUT_MODEL # copy"},
        customToolkitSettings={"commandLine": f'echo "$NOTE" $(readlink {ROOT}/text/corpus) $AZ_BATCHAI_SSH_PORT'},
    )
    assert run_task(file, tmp_path) == '`a` "$(b)" 0 /mnt/batchai/text/corpus'
    assert (tmp_path / "out" / "models" / "digits").read_text() == "5000"
    assert file.spec.volumes == ("corpus:/mnt/batchai/text/corpus",)
    assert any("$AZ_BATCHAI_SSH_PORT has no meaning here" in note for note in file.notes)


def test_tensorflows_master_and_workers_get_their_own_arguments(batchai, tmp_path):
    arguments = {"masterCommandLineArgs": "--chief", "workerCommandLineArgs": "--hosts=$AZ_BATCHAI_WORKER_HOSTS"}
    file = batchai(nodeCount=2, tensorFlowSettings=ECHO | arguments | {"parameterServerCount": 1})
    peers = json.dumps({"cluster": {"worker": ["a:1", "[::1]:2"]}, "task": {"type": "worker", "index": 1}})
    assert run_task(file, tmp_path, 0, TF_CONFIG=peers) == "train.py --chief"
    assert run_task(file, tmp_path, 1, TF_CONFIG=peers) == "train.py --hosts=a:1,[::1]:2"
    assert "parameterServerCount has no meaning here" in file.notes[0]


@pytest.mark.parametrize("toolkit", ["pyTorch", "cntk", "caffe", "caffe2", "chainer", "horovod"])
def test_other_toolkits_run_their_script(batchai, tmp_path, toolkit):
    file = batchai(**{f"{toolkit}Settings": ECHO | {"commandLineArgs": "-n 1", "processCount": 2}})
    assert (run_task(file, tmp_path), file.spec.options, file.notes) == ("train.py -n 1", ("--ntasks=2",), ())


def test_a_batch_ai_job_needs_one_toolkit(batchai):
    with pytest.raises(StokerError, match=r"needs exactly one of tensorFlowSettings, cntkSettings$"):
        batchai(tensorFlowSettings=ECHO, cntkSettings=ECHO)
    with pytest.raises(StokerError, match=r"line 4: \S+pythonScriptFilePath is missing"):
        batchai(tensorFlowSettings={"workerCount": 1})


@pytest.mark.parametrize(
    ("given", "machine", "nodes"),
    [
        ({"scaleTier": "basic-gpu"}, "standard_gpu", None),
        ({"scaleTier": "STANDARD_1"}, "complex_model_s", 5),
        ({"scaleTier": "CUSTOM", "masterType": "large_model", "workerCount": "3"}, "large_model", 4),
    ],
)
def test_cloud_ml_tiers_become_machines_and_nodes(cloudml, given, machine, nodes):
    spec = cloudml(**given).spec
    assert (spec.machine, spec.nodes) == (machine, nodes)


def test_cloud_ml_names_what_has_no_meaning(cloudml):
    file = cloudml(runtimeVersion="1.10", region="x", masterTyp="a", workerType="b", parameterServerCount=2)
    notes = "\n".join(file.notes)
    for key in ("runtimeVersion", "region", "workerType", "parameterServerCount"):
        assert f"trainingInput.{key} has no meaning here" in notes
    assert "tensorflow==1.10.*" in notes and "masterTyp has no meaning here; did you mean masterType?" in notes


def test_cloud_ml_arguments_follow_whichever_program_runs(cloudml):
    file = cloudml(pythonModule="trainer.task", args=["--steps", 10], scheduling={"maxRunningTime": "90s"})
    assert file.running().command == ("python3", "-m", "trainer.task", "--steps", "10")
    assert file.running(("train.R",)).command == ("train.R", "--steps", "10")
    assert file.spec.options == ("--time=2",)


def test_cloud_ml_hyperparameters_become_a_sweep(cloudml):
    parameters = [
        {"parameterName": "lr", "type": "DOUBLE", "minValue": "1e-4", "maxValue": 1, "scaleType": "UNIT_LOG_SCALE"},
        {"parameterName": "layers", "type": "integer", "minValue": 1, "maxValue": "4"},
        {"parameterName": "fixed", "type": "INTEGER", "minValue": 2, "maxValue": 2},
        {"parameterName": "batch", "type": "DISCRETE", "discreteValues": [32, 64]},
        {"parameterName": "units", "type": "CATEGORICAL", "categoricalValues": ["64,32", "no"]},
    ]
    settings = {"goal": "MINIMIZE", "hyperparameterMetricTag": "loss", "maxTrials": 9, "maxParallelTrials": 3}
    file = cloudml(hyperparameters=settings | {"algorithm": "RANDOM_SEARCH", "params": parameters})
    space = {
        "lr": Range(1e-4, 1, log=True),
        "layers": Range(1, 4, integer=True),
        "fixed": Choice(("2",)),
        "batch": Choice(("32", "64")),
        "units": Choice(("64,32", "no")),
    }
    assert (file.spec.tuning, file.notes) == (Tuning("loss", False, space, 9, 3, "random", early_stopping=False), ())
    with pytest.raises(StokerError, match=r"line \d+: \S+params\[0\].maxValue is missing"):
        cloudml(hyperparameters={"params": [{"parameterName": "lr", "type": "DOUBLE", "minValue": 1}]})
