"""A throwaway cluster, for a project's own tests."""

import os
import shlex
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from stoker.api.commands import STOKER
from stoker.daemons import ERROR_PREFIX
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import DIRECTORY_VARIABLE, Layout
from stoker.text import decode, encode

# These would steer the commands, or make them think that they are in a job of another cluster.
_FOREIGN = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "STOKER_SET_")

# It starts the cluster, and removes it when told to or when its stdin closes: so even if the owner is killed.
_GUARDIAN = """
trap '' PIPE
home=$1; shift
"$@" up "$home/cluster" </dev/null >/dev/null && echo up && read -r _
status=0
"$@" down "$home/cluster" </dev/null >/dev/null || status=$?
[ "$status" = 0 ] && chmod -R u+rwX "$home" && rm -rf "$home"
exit "$status"
"""


class LocalCluster:
    """A Slurm-compatible cluster on this machine, for the length of a `with` block. It needs no root.

    Inside the block, `sbatch`, `srun` and the rest are first on `PATH`, and this package's functions use
    the cluster. On leaving, for whatever reason, its jobs are cancelled, its processes and files are
    removed, and `os.environ` is as it was.

    Args:
        nodes: How many. They are named `node1`, `node2` and so on, and are all in the partition `main`.
        cpus: Of each node. They are counted and not enforced, so this machine need not have so many.
        gpus: Of each node. Those that this machine lacks are placeholders: scheduled, but not usable.
        memory: Of each node, as for `--mem`.
        config: More of `stoker.toml`, such as partitions or machine types.
    """

    def __init__(self, nodes: int = 1, *, cpus: int = 4, gpus: int = 0, memory: str = "16G", config: str = "") -> None:
        for name, count, least in (("nodes", nodes, 1), ("cpus", cpus, 1), ("gpus", gpus, 0)):
            if not isinstance(count, int) or count < least:
                raise StokerError(f"{name} must be a whole number, at least {least}, and not {count!r}")
        self._config = (
            f"placeholders = true\nenforce = false\n{config}\n"
            f'[[nodes]]\nname = "node[1-{nodes}]"\ncpus = {cpus}\ngpus = {gpus}\nmemory = "{memory}"\n'
        )
        self._layout: Layout | None = None
        self._undo = ExitStack()

    @property
    def directory(self) -> Path:
        """The cluster's folder, which has its commands in `bin/` and its daemons' logs."""
        if self._layout is None:
            raise StokerError("the cluster is not running; use it as in `with stoker.LocalCluster() as cluster:`")
        return self._layout.root

    @property
    def env(self) -> dict[str, str]:
        """A whole environment for a subprocess that is to use this cluster."""
        path = f"{Layout(self.directory).bin}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return _without_foreign() | {DIRECTORY_VARIABLE: str(self.directory), "PATH": path}

    def __enter__(self) -> Self:
        if self._layout:
            raise StokerError("this cluster is running already; make another LocalCluster for a second")
        with ExitStack() as undo:
            self._start(undo)
            before, wanted = dict(os.environ), self.env
            changed = {name for name in {*before, *wanted} if before.get(name) != wanted.get(name)}
            undo.callback(_set_variables, {name: before.get(name) for name in changed})
            _set_variables({name: wanted.get(name) for name in changed})
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _start(self, undo: ExitStack) -> None:
        # Closed to other users, who would otherwise be welcome to run jobs.
        home = Path(tempfile.mkdtemp(prefix="stoker-")).resolve()
        layout = self._layout = Layout(home / "cluster")
        undo.callback(setattr, self, "_layout", None)
        layout.root.mkdir(0o755)
        layout.config.write_text(self._config)
        errors = undo.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN, "stoker-local-cluster", home, *STOKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd="/",
            env=_without_foreign(),
            start_new_session=True,
        )

        def failure(what: str) -> StokerError:
            errors.seek(0)
            return StokerError(f"{what}: {decode(errors.read()).strip().rpartition(ERROR_PREFIX)[2]}")

        def stop() -> None:
            # A line, since a child that the caller has forked would keep the pipe open.
            guardian.communicate(b"\n")
            if guardian.returncode:
                raise failure(f"the cluster in {layout.root} could not be removed")

        undo.callback(stop)
        assert guardian.stdout
        if not guardian.stdout.readline():
            raise failure("the cluster did not start")
        write_durably(layout.bin / "stoker", encode(f'#!/bin/sh\nexec {shlex.join(STOKER)} "$@"\n'), 0o755)


def _without_foreign() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
