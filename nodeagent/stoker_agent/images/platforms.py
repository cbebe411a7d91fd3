"""Which images this machine can run."""

import os

_OCI_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


def node_architecture() -> str:
    machine = os.uname().machine
    return _OCI_NAMES.get(machine, machine)
