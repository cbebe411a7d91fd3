"""Train on MNIST in a batch job on a cluster of this one machine, then step into the job after it has ended."""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from rich.console import Console

from stoker.environment import without_scheduler_variables

EXAMPLE = Path(__file__).resolve().parent
# Where this Python's `python3` and `stoker` are.
SCRIPTS = Path(sysconfig.get_path("scripts"))

console = Console(highlight=False, markup=False, soft_wrap=True)


class Terminal:
    """Runs commands as a user would type them, in `work`, against the cluster in `cluster`."""

    def __init__(self, cluster: Path, work: Path) -> None:
        self.work = work
        own = without_scheduler_variables(os.environ)
        # A job keeps a TMPDIR that its user has set, and SBATCH_* may name another cluster's partitions.
        self.environ = {name: value for name, value in own.items() if not re.match("TMPDIR$|SBATCH_|SQUEUE_", name)}
        self.environ["PATH"] = os.pathsep.join([str(cluster / "bin"), str(SCRIPTS), os.environ.get("PATH", os.defpath)])
        self.environ["STOKER_DIR"] = str(cluster)

    def show(self, *command: str) -> None:
        console.print(f"$ {shlex.join(command)}", style="cyan")
        subprocess.run(command, cwd=self.work, env=self.environ, stdin=subprocess.DEVNULL, check=True)

    def ask(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.work, env=self.environ, text=True).strip()


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def train(terminal: Terminal, data: Path | None) -> str:
    """Submit the job, follow it to its end and return its id."""
    heading("Submit an ordinary Slurm script")
    terminal.show("cat", "job.sh")
    gpu = ["--gpus=1"] if "gpu" in terminal.ask("sinfo", "--noheader", "--format=%G") else []
    terminal.show("sbatch", *gpu, "job.sh", *(["--data", str(data)] if data else []))
    terminal.show("squeue")
    job = terminal.ask("squeue", "--noheader", "--states=all", "--format=%i")

    heading("Follow its log")
    terminal.show("stoker", "logs", "-f", job)
    terminal.show("sacct", "-j", job, "--format=JobID,JobName%14,State,Elapsed,TotalCPU,MaxRSS")
    return job


def accuracy_of(log: Path) -> str:
    if not log.exists() or not (found := re.search(r"^Test accuracy: (\S+)", log.read_text(errors="replace"), re.M)):
        sys.exit(f"The training failed; its log is {log}")
    return found[1]


def tour(cluster: Path, work: Path, data: Path | None) -> str:
    """From starting the cluster to stopping it. Returns the accuracy."""
    terminal = Terminal(cluster, work)
    try:
        heading("Start a cluster on this machine")
        terminal.show("stoker", "up", str(cluster))
        terminal.show("sinfo")
        job = train(terminal, data)
        accuracy = accuracy_of(work / f"mnist_train_{job}.out")
        heading("The job has ended and its resources are free, but its environment and files are still there")
        terminal.show(
            "stoker", "shell", job, "--", "sh", "-c", 'echo "In job $SLURM_JOB_ID:"; ls -sh "$TMPDIR"/*.keras'
        )
        return accuracy
    finally:
        heading("Stop the cluster")
        terminal.show("stoker", "down", str(cluster))


def suggest(work: Path) -> None:
    heading("Try next")
    scripts, folder = shlex.quote(str(SCRIPTS)), shlex.quote(str(work))
    for purpose, command in {
        "Put stoker on your PATH": f'export PATH={scripts}:"$PATH"',
        "Start a cluster that stays": "stoker up ~/cluster && . ~/cluster/env",
        "Submit the job yourself": f"cd {folder} && sbatch job.sh",
        "Watch it, then step into it": "stoker logs -f && stoker shell",
        "See the training curves": "tensorboard --logdir tensorboard",
    }.items():
        console.print(f"  {purpose:<30}", end="")
        console.print(command, style="cyan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="mnist.npz, for all 70,000 digits; without it, a sample of 5,000")
    parser.add_argument("--directory", type=Path, default=Path("build/demo"), help="for the logs (%(default)s)")
    options = parser.parse_args()
    if options.data and not options.data.is_file():
        parser.error(f"there is no file {options.data}")

    work = options.directory.resolve()
    work.mkdir(parents=True, exist_ok=True)
    if work != EXAMPLE:
        for name in ("job.sh", "mnist_train.py"):
            shutil.copy(EXAMPLE / name, work)

    # However the demo is ended, it stops its cluster first.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="stoker-demo-") as cluster:
            accuracy = tour(Path(cluster), work, options.data and options.data.resolve())
    except subprocess.CalledProcessError as failure:
        sys.exit(f"The demo stopped: `{shlex.join(failure.cmd)}` exited with {failure.returncode}")
    except KeyboardInterrupt:
        sys.exit(130)
    console.print(f"\nThe network reads {accuracy} of the test digits correctly.", style="bold green")
    suggest(work)


if __name__ == "__main__":
    main()
