import json
import subprocess
import sys
from pathlib import Path


def test_jobs_submitted_in_batches_and_a_wide_step_go_through_a_real_controller():
    command = [sys.executable, "-m", "benchmarks.scale", "lifecycles", "wide", "--scale", "0.02"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    lifecycles, wide = map(json.loads, done.stdout.splitlines())
    assert (lifecycles["jobs"], wide["nodes"]) == (1000, 20)
    assert "per_cpu_second" in lifecycles and "end_s" in wide
