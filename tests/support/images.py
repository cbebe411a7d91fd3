"""A tiny image, made of busybox, in every form that --container-image takes, and a real registry to serve it.

Every form has /etc/greeting and the variables of `ENV`. All but the squashfs file and the folder have `CONFIG`.
"""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import select
import shutil
import socket
import socketserver
import subprocess
import tarfile
import tempfile
import threading
from functools import cached_property
from pathlib import Path

import pytest

from stoker_agent.images.platforms import node_architecture
from tests.support.cluster import missing, need, wait_until

ENV = ["PATH=/usr/local/bin:/usr/bin:/bin", "FROM_IMAGE=yes"]
CONFIG = {"Env": ENV, "Entrypoint": ["/bin/env", "ENTERED=yes"], "Cmd": ["/bin/sh"], "WorkingDir": "/srv"}
LOGIN, PASSWORD = "alice", "correct-horse"
# The registry takes bcrypt alone, which the standard library lacks.
_PASSWORD_HASH = "$2b$04$gvuieCEivwCq5tKdQmA4l.ghOA8w7SQnYeQvAzJOD1Y7DK3Jfqbya"


def layer(*entries):
    """A tar file. An entry is a name, its content, and optionally a dict of TarInfo's attributes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content, *attributes in entries:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for attribute, value in dict(*attributes).items():
                setattr(member, attribute, value)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_layout(folder, layers, config=CONFIG, architecture=None):
    """An OCI layout of one image, tagged latest."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        (blobs / digest).write_bytes(content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(tar).hexdigest()}" for tar in layers]}
    platform = {"architecture": architecture or node_architecture(), "os": "linux"}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", platform | {"config": config, "rootfs": rootfs}),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(tar, 1, mtime=0)) for tar in layers],
    }
    entry = blob("manifest.v1+json", manifest) | {"annotations": {"org.opencontainers.image.ref.name": "latest"}}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    return folder


def skopeo(*arguments):
    return subprocess.check_output([need("skopeo"), "--insecure-policy", *map(str, arguments)], text=True)


class Images:
    """Each form is made when it is first asked for, in a folder that every user can read. Tests leave them alone."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="stoker-images-")).resolve()
        self.home.chmod(0o755)

    @cached_property
    def folder(self):
        busybox, root = need("busybox"), self.home / "root"
        if subprocess.run(["ldd", busybox], capture_output=True).returncode == 0:
            missing("a static busybox")
        for name in ("bin", "etc", "srv", "tmp", "usr/bin"):
            (root / name).mkdir(parents=True)
        shutil.copy(busybox, root / "bin")
        for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        (root / "usr/bin/env").symlink_to("/bin/busybox")
        (root / "etc/greeting").write_text("hello from the image\n")
        (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        (root / "etc/environment").write_text("".join(f"{entry}\n" for entry in ENV))
        return root

    @cached_property
    def base_layer(self):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            tar.add(self.folder, ".")
        return buffer.getvalue()

    def layout(self, *layers, **options):
        """A new OCI layout: busybox, and then these layers. Takes the options of `write_layout`."""
        folder = Path(tempfile.mkdtemp(prefix="layout-", dir=self.home))
        folder.chmod(0o755)
        return write_layout(folder, [self.base_layer, *layers], **options)

    @cached_property
    def oci_archive(self):
        return Path(shutil.make_archive(self.home / "busybox-oci", "tar", self.layout()))

    @cached_property
    def docker_archive(self):
        path = self.home / "busybox-docker.tar"
        skopeo("copy", f"oci:{self.layout()}", f"docker-archive:{path}:busybox:latest")
        return path

    @cached_property
    def squashfs(self):
        path = self.home / "busybox.sqsh"
        subprocess.run([need("mksquashfs"), self.folder, path, "-all-root", "-quiet", "-no-progress"], check=True)
        return path


class Registry:
    """docker-registry on loopback. `image` names busybox in it."""

    def __init__(self, images, private=False):
        self._images = images
        self._login = ["--dest-creds", f"{LOGIN}:{PASSWORD}"] if private else []
        self.home = Path(tempfile.mkdtemp(prefix="registry-", dir=images.home))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        storage = {"filesystem": {"rootdirectory": str(self.home / "data")}}
        config = {"version": "0.1", "log": {"level": "error"}, "storage": storage, "http": {"addr": self.address}}
        if private:
            (self.home / "htpasswd").write_text(f"{LOGIN}:{_PASSWORD_HASH}\n")
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(self.home / "htpasswd")}}
        (self.home / "config.yml").write_text(json.dumps(config))
        with open(self.home / "log", "w") as log:
            command = [need("docker-registry"), "serve", self.home / "config.yml"]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until(self._listens, "the registry to listen")

    @cached_property
    def image(self):
        return self.push("busybox:latest")

    def push(self, name, *layers, **options):
        """Push busybox with further layers, and return what --container-image calls it."""
        source = f"oci:{self._images.layout(*layers, **options)}"
        skopeo("copy", "--dest-tls-verify=false", *self._login, source, f"docker://{self.address}/{name}")
        return f"{self.address}#{name}"

    def auth_file(self, path, password=PASSWORD):
        """Write a file for REGISTRY_AUTH_FILE."""
        secret = base64.b64encode(f"{LOGIN}:{password}".encode()).decode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"auths": {self.address: {"auth": secret}}}))
        return str(path)

    def downloads(self, repository):
        """How many blobs it has served."""
        return (self.home / "log").read_text().count(f'"GET /v2/{repository}/blobs/sha256:')

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, (self.home / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Throttle(socketserver.ThreadingTCPServer):
    """A registry at a second address, which passes on `allowance` bytes of each connection until it is opened."""

    daemon_threads = True

    def __init__(self, registry, allowance):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.opened = threading.Event()
        self._port, self._allowance = registry.port, allowance
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", self._port)) as server, contextlib.suppress(OSError):
            passed = 0
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                passed += len(data)
                if passed > self._allowance:
                    self.opened.wait()
                (server if source is client else client).sendall(data)

    def server_close(self):
        self.opened.set()
        self.shutdown()
        super().server_close()


@pytest.fixture(scope="session")
def images():
    made = Images()
    yield made
    shutil.rmtree(made.home)


@pytest.fixture(scope="session")
def registry(images):
    server = Registry(images)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def private_registry(images):
    """It serves only `LOGIN` with `PASSWORD`."""
    server = Registry(images, private=True)
    yield server
    server.stop()
