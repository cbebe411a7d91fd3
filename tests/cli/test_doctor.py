import json
import os
import subprocess
import sys

import pynvml
import pytest

from stoker_agent.checks import gpus, system
from stoker_cli.doctor import training
from tests.support.cluster import STOKER, clean_environment
from tests.support.nvml import StandInDriver, StandInGpu


def examine(folder, *options, env=None):
    environ = clean_environment() | {"STOKER_DIR": str(folder / "cluster")} | (env or {})
    result = subprocess.run([STOKER, "doctor", "--json", *options], env=environ, capture_output=True, text=True)
    findings = json.loads(result.stdout)
    assert all(bool(each["fix"]) == (each["verdict"] != "ok") for each in findings)
    return result.returncode, {each["subject"]: (each["verdict"], each["detail"]) for each in findings}


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = StandInDriver(tmp_path, [StandInGpu(model="H100"), StandInGpu(model="H100")])
    for name, value in (driver.env | {"STOKER_CDI_PATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    return driver


def findings_on(driver, subject):
    driver.save()
    return [finding for finding in gpus.examine(60) if finding.subject == subject]


def test_a_laptop_with_no_gpu_no_runtime_and_no_cluster_passes_and_trains_nothing(tmp_path, monkeypatch):
    status, findings = examine(tmp_path, "--train")
    assert (status, findings["controller"][0]) == (0, "limited")
    assert {"launcher", "driver", "cgroups", "containers", "disk", "clock"} < set(findings)
    assert findings["train"] == ("limited", "nothing was trained, since no cluster answers")
    monkeypatch.setattr(system, "RUNTIMES", ["no-such-runtime"])
    assert {finding.verdict for finding in system.containers()} == {"limited"}


def test_a_driver_that_hangs_is_a_fault_and_the_other_checks_go_on(tmp_path, driver):
    driver.hang()
    status, findings = examine(tmp_path, "--timeout=1", env=driver.env)
    assert (status, findings["driver"][0]) == (1, "fault")
    assert findings["driver"][1].endswith("it hangs")
    assert "disk" in findings


def test_a_sound_driver_is_described(driver):
    assert [(finding.verdict, finding.detail) for finding in gpus.examine(60)][:3] == [
        ("ok", f"{driver.VERSION}; its kernel module and library match"),
        ("ok", "2 x H100"),
        ("ok", "the driver supports CUDA up to 13.0"),
    ]


@pytest.mark.parametrize(
    ("code", "cause", "fix"),
    [
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "library 580.95.05 differ, as after an upgrade", "Reboot"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "Not Loaded", "modprobe nvidia"),
    ],
)
def test_each_broken_driver_has_its_own_fix(tmp_path, driver, code, cause, fix):
    link = tmp_path / "libnvidia-ml.so.1"
    link.symlink_to(link.rename(link.with_suffix(f".{driver.VERSION}")))
    driver.error = code
    [finding] = findings_on(driver, "driver")
    assert (finding.verdict, cause in finding.detail, fix in finding.fix) == ("fault", True, True)


def test_old_cuda_and_damaged_gpus_are_found(driver):
    driver.cuda = 11040
    driver.gpus[0].remapped_rows, driver.gpus[1].error = (0, 9, 0, 1), pynvml.NVML_ERROR_GPU_IS_LOST
    driver.save()
    assert [finding.detail for finding in gpus.examine(60) if finding.verdict != "ok"] == [
        "GPU 1 does not answer: GPU is lost",
        "GPU 0 has failed to remap a row of its memory",
        "the driver supports CUDA up to 11.4, and today's frameworks need 12",
    ]


def test_a_cdi_spec_from_before_an_upgrade_is_found(tmp_path, driver):
    library = tmp_path / "libcuda.so.550.1"
    edits = {"mounts": [{"hostPath": str(library), "containerPath": "/lib/libcuda.so.1"}]}
    spec = {"kind": "nvidia.com/gpu", "devices": [{"name": 0}, {"name": 1}], "containerEdits": edits}
    (tmp_path / "nvidia.json").write_text(json.dumps(spec))
    [stale] = findings_on(driver, "cdi")
    assert (stale.verdict, stale.detail.endswith(f"{library}, which is gone")) == ("limited", True)
    library.touch()
    assert findings_on(driver, "cdi")[0].detail == f"{tmp_path}/nvidia.json describes every GPU"


def test_a_trial_says_so_where_there_is_no_tensorflow():
    # With -S this Python has no packages at all.
    command = [sys.executable, "-S", training.trial.__file__]
    output = subprocess.run(command, env=os.environ | {"SLURM_STEP_GPUS": "3"}, capture_output=True).stdout
    [finding] = training.read_results("n1", b"noise\n" + output)
    assert finding.verdict == "limited"
    assert finding.detail.startswith("n1:3: nothing was trained, since there is no TensorFlow")
