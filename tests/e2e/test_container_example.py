"""examples/containers, but for the building of its image: busybox is lent this machine's TensorFlow instead."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import clean_environment, missing, need
from tests.support.images import layer


@pytest.mark.timeout(600)
def test_the_log_is_in_the_bucket_and_the_model_in_the_container(fuse, images, tmp_path):
    if not (importlib.util.find_spec("tensorflow") and importlib.util.find_spec("mlxtend")):
        missing("tensorflow and mlxtend")
    for tool in ("runc", "rclone"):
        need(tool)
    image = images.layout(
        layer(
            ("opt/bin/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n'.encode(), {"mode": 0o755}),
            ("bin/bash", b'#!/bin/sh\nexec sh "$@"\n', {"mode": 0o755}),
        ),
        config={"Env": ["PATH=/opt/bin:/bin"]},
    )
    packages = str(Path(importlib.util.find_spec("tensorflow").origin).parents[1])
    lent = {"/usr/bin", "/usr/lib", "/lib", "/lib64", sys.base_prefix, sys.prefix, packages} - {"/usr"}
    mounts = ",".join(f"{path}:{path}:ro" for path in sorted(lent) if os.path.exists(path))
    options = [f"--directory={tmp_path}", f"--image={image}", f"--container-mounts={mounts}"]
    demo = subprocess.run(
        [sys.executable, "-m", "examples.containers.demo", *options],
        cwd=Path(__file__).parents[2],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    [log] = tmp_path.glob("mnist_train_*.out")
    assert float(re.search(r"Test accuracy: ([\d.]+)%", log.read_text())[1]) > 90
    assert re.search(r"/model:\n(total .*\n)? *\S+ mnist\.keras", demo.stdout)
    assert (tmp_path / "mnist.keras").stat().st_size
