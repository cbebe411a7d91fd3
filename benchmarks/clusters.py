"""Private clusters of two nodes on this machine, Stoker's and real Slurm's, for as long as a block lasts."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
STOKER = Path(sys.executable).with_name("stoker")
_SLURM_CONF = HERE.parent / "tests" / "conformance" / "slurm.conf"
_SLURM_PORT = 26900


def stoker(folder: Path, cpus: int = 4) -> contextlib.AbstractContextManager[Path]:
    conf = folder.with_suffix(".conf")
    conf.write_text(_SLURM_CONF.read_text().replace("CPUs=4 RealMemory=8000", f"CPUs={cpus} RealMemory={2000 * cpus}"))
    return _running(STOKER, folder, "--slurm-conf", conf)


def slurm(folder: Path, cpus: int = 4) -> contextlib.AbstractContextManager[Path]:
    """Tuned for throughput and with no accounts, which is its fastest."""
    size = ("--cpus", cpus, "--mem", 2000 * cpus, "--port", _SLURM_PORT + cpus)
    return _running(HERE / "slurm", folder, "--tuned", "--no-accounting", *size)


def within(cluster: Path, *command: object) -> list[str]:
    """The command, with that cluster's sbatch and the rest first on its PATH."""
    return ["bash", "-c", '. "$0"/env && exec "$@"', str(cluster), *map(str, command)]


@contextlib.contextmanager
def _running(program: str | Path, folder: Path, *options: object) -> Iterator[Path]:
    """Stoker and the Slurm script both have `up DIR`, `down DIR` and DIR/env."""
    try:
        started = subprocess.run([program, "up", folder, *map(str, options)], capture_output=True, text=True)
        if started.returncode:
            raise SystemExit(started.stderr)
        yield folder
    finally:
        subprocess.run([program, "down", folder], stdout=subprocess.DEVNULL)
