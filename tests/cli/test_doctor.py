import json
import subprocess

import pynvml

from tests.support.cluster import STOKER, clean_environment
from tests.support.nvml import StandInDriver, StandInGpu


def examine(folder, driver):
    environ = clean_environment() | driver.env | {"STOKER_DIR": str(folder / "cluster")}
    result = subprocess.run([STOKER, "doctor", "--json"], env=environ, capture_output=True, text=True)
    return result.returncode, {each["subject"]: (each["verdict"], each["detail"]) for each in json.loads(result.stdout)}


def test_a_sound_machine_needs_no_cluster_to_pass(tmp_path):
    status, findings = examine(tmp_path, StandInDriver(tmp_path, [StandInGpu(model="H100"), StandInGpu(model="H100")]))
    assert status == 0
    assert list(findings) == ["launcher", "cgroups", "gpus", "controller"]
    assert findings["gpus"] == ("ok", f"2 x H100; driver {StandInDriver.VERSION}")
    assert findings["controller"][0] == "limited"


def test_a_broken_driver_is_a_fault(tmp_path):
    status, findings = examine(tmp_path, StandInDriver(tmp_path, error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    assert (status, findings["gpus"][0]) == (1, "fault")
