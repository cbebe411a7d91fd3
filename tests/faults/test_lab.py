"""The hosts themselves leave nothing behind."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import is_running, need_root, wait_until
from tests.support.hosts import CHECKOUT

A_TEST = """
import json, sys, psutil
from tests.support.hosts import Lab
with Lab("one") as lab:
    lab["one"].sh("setsid --fork sleep 600 &>/dev/null")
    pids = [process.pid for process in psutil.Process().children(recursive=True)]
    print(json.dumps([pids, list(map(str, [lab.folder, *lab.cgroups]))]), flush=True)
    sys.stdin.read()
"""


def test_a_lab_goes_with_a_test_that_is_killed():
    need_root()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", A_TEST], cwd=CHECKOUT, **pipes) as test:
        pids, folders = json.loads(test.stdout.readline())
        assert all(Path(folder).is_dir() for folder in folders)
        test.kill()
    wait_until(lambda: not any(map(is_running, pids)), "its processes to go")
    assert not any(Path(folder).exists() for folder in folders)
