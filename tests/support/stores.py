"""Real S3 and NFS servers on loopback."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import missing, need, need_root, wait_until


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

    def start(self, cache="0s"):
        """Without a cache it sees what a test writes in its folders, but spins after a few deletions."""
        command = [need("rclone"), "serve", "s3", self.root, f"--addr=127.0.0.1:{self.port}"]
        command.append(f"--dir-cache-time={cache}")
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


_GANESHA_CONF = """
NFS_CORE_PARAM {{
    Bind_addr = 127.0.0.1; NFS_Port = {port}; MNT_Port = {mountport};
    Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false;
}}
NFSV4 {{ Graceless = true; }}
MDCACHE {{ Dir_Chunk = 0; }}
EXPORT {{
    Export_Id = 1; Path = {root}; Pseudo = {root}; Access_Type = RW; Squash = None; SecType = sys;
    Protocols = 3; Attr_Expiration_Time = 0; FSAL {{ Name = VFS; }}
}}
"""
# Ganesha will not serve NFS 3 without an rpcbind to register with. This one has no network, and its own /run.
_SERVE_NFS = """
mount -t tmpfs none /run && mount -t tmpfs none /var/lib/nfs
unshare --net rpcbind -f &
until [ -S /run/rpcbind.sock ]; do sleep 0.02; done
exec ganesha.nfsd -F -f "$1/conf" -L "$1/log" -p "$1/pid"
"""


class Nfs:
    """nfs-ganesha, exporting `root`, a folder that every user may write to."""

    def __init__(self):
        self._home = Path(tempfile.mkdtemp(prefix="stoker-nfs-"))
        self.root = self._home / "export"
        self.root.mkdir()
        self.root.chmod(0o1777)
        self.port, self.mountport = free_port(), free_port()
        (self._home / "conf").write_text(_GANESHA_CONF.format(**vars(self)))
        self.process = None

    def uri(self, below=""):
        return f"nfs://127.0.0.1:{self.port}{self.root}{below}?mountport={self.mountport}"

    def start(self):
        need_root()
        for tool in ("ganesha.nfsd", "rpcbind"):
            need(tool)
        command = ["unshare", "--mount", "sh", "-c", _SERVE_NFS, "sh", self._home]
        log = self._home / "log"
        log.write_text("")
        self.process = subprocess.Popen(command, start_new_session=True)
        wait_until(lambda: self.process.poll() is not None or "INITIALIZED" in log.read_text(), "the NFS server")
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def destroy(self):
        self.stop()
        shutil.rmtree(self._home)


@pytest.fixture
def nfs():
    server = Nfs()
    try:
        server.start()
        yield server
    finally:
        server.destroy()
