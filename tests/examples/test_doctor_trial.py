"""The job of `stoker doctor --train`, with the real TensorFlow on a CPU."""

import subprocess
import sys

from stoker_cli.doctor import training


def test_the_trial_learns_and_never_passes_a_cpu_off_as_a_gpu():
    program = "from stoker_cli.doctor import trial; assert trial.train('/CPU:0'); trial.main()"
    result = subprocess.run([sys.executable, "-c", program], env={"CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
    assert result.returncode == 0, result.stderr
    [finding] = training.read_results("n1", result.stdout)
    assert "does not find it" in finding.detail or "without CUDA" in finding.detail
