"""A real S3 server on loopback. A test module takes the fixture with `from tests.support.stores import s3`."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import missing, need, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class S3:
    """Each folder of `root` is a bucket. `env` is what a user would export to reach them."""

    def __init__(self):
        self._home = Path(tempfile.mkdtemp(prefix="stoker-s3-"))
        self.root = self._home / "buckets"
        self.root.mkdir()
        self.port, self.key, self.secret = free_port(), "stoker", secrets.token_hex(16)
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.process = None

    def start(self):
        command = [need("rclone"), "serve", "s3", self.root, f"--addr=127.0.0.1:{self.port}", "--dir-cache-time=0s"]
        environment = {
            "RCLONE_AUTH_KEY": f'"{self.key},{self.secret}"',
            "RCLONE_CONFIG": os.devnull,
            "HOME": self._home,
        }
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), "the S3 server")
        if self.process.poll() is not None:
            missing("rclone 1.65 or later, for `rclone serve s3`")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def destroy(self):
        self.stop()
        shutil.rmtree(self._home)

    def bucket(self):
        """The folder of a new bucket, whose URI is `s3://NAME`."""
        folder = self.root / f"bucket-{secrets.token_hex(4)}"
        folder.mkdir()
        return folder

    def rclone_section(self, name):
        """For an rclone.conf."""
        credentials = f"access_key_id = {self.key}\nsecret_access_key = {self.secret}\n"
        return f"[{name}]\ntype = s3\nprovider = Other\nendpoint = {self.endpoint}\n{credentials}"


@pytest.fixture
def s3():
    server = S3()
    try:
        server.start()
        yield server
    finally:
        server.destroy()
