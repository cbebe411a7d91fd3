"""Run the conformance cases: `python -m tests.conformance.run [CASE ...]`.

A case is a bash script, NAME.sh, and NAME.out is what it printed as root on real Slurm.
"""

import argparse
import contextlib
import difflib
import grp
import os
import pwd
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tests.support.cluster import REFERENCE_SLURM_CONF, Cluster

HERE = Path(__file__).resolve().parent
CASES = HERE / "cases"
EMPTYING_SECONDS = 30

# Root's name with the padding of its column, and the places where a 0 is root's id.
_ROOT = re.compile(r"( +root\(0\) +| *root *|(?<=root[(|])0(?=[)|])|(?<=CANCELLED by )0|(?<=--user=)0)")


class Testbed:
    """One idle cluster of the reference shape. Each case gets it to itself."""

    def __init__(self, own: bool) -> None:
        self.own = own
        self.cluster = self.additions = None
        self.environ = dict(os.environ)

    def output_of(self, case: Path, timeout: float) -> str:
        additions = HERE / f"{case.stem.partition('-')[0]}.conf"
        additions = additions.read_text() if additions.exists() else ""
        if self.own and (not self.cluster or additions != self.additions):
            self._start(additions)
        with tempfile.TemporaryDirectory(prefix="case-") as home, tempfile.TemporaryFile() as output:
            folder, copy = Path(home, "work"), Path(home, case.name)
            folder.mkdir()
            copy.write_bytes(for_this_user(case.read_bytes()))
            shell = subprocess.Popen(
                ["bash", "-c", '. "$1"; . "$2"', "case", HERE / "lib.sh", copy],
                cwd=folder,
                env=self.environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                umask=0o022,
            )
            ending = _await_end(shell, timeout) + self._empty_the_queue()
            output.seek(0)
            return output.read().decode(errors="backslashreplace").replace(str(folder), "WORKDIR") + ending

    def close(self) -> None:
        cluster, self.cluster = self.cluster, None
        if cluster:
            cluster.destroy()

    def _start(self, additions: str) -> None:
        self.close()
        with tempfile.NamedTemporaryFile("w", suffix=".conf") as slurm_conf:
            print(REFERENCE_SLURM_CONF.read_text() + additions, file=slurm_conf, flush=True)
            self.cluster, self.additions = Cluster(slurm_conf=Path(slurm_conf.name)), additions
            self.environ = self.cluster.environ
            self.cluster.up()

    def _empty_the_queue(self) -> str:
        deadline = time.monotonic() + EMPTYING_SECONDS
        while jobs := set(self._command("squeue", "-h", "-o", "%F").split()):
            if time.monotonic() > deadline:
                return f"[the queue did not empty within {EMPTYING_SECONDS} s]\n"
            self._command("scancel", *jobs)
            time.sleep(0.1)
        return ""

    def _command(self, *arguments: str) -> str:
        return subprocess.run(arguments, env=self.environ, capture_output=True, text=True).stdout


def _await_end(shell: subprocess.Popen, timeout: float) -> str:
    try:
        shell.wait(timeout)
    except subprocess.TimeoutExpired:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        return f"[no end after {timeout:.0f} s]\n"
    return ""


def for_this_user(script: bytes) -> bytes:
    script = re.sub(rb"\broot\b", pwd.getpwuid(os.getuid()).pw_name.encode(), script)
    return re.sub(rb"--user=0\b", b"--user=%d" % os.getuid(), script)


def as_root_would_see(got: str, expected: str) -> str:
    """For any other user: each line that differs from the expected one only in who ran it becomes that line."""
    if os.getuid() == 0:
        return got
    names = (pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name)
    # A narrow column cuts a name short, and sacct marks the cut.
    cut_names = {re.escape(name[:length]) for name in names for length in (*range(4, len(name)), len(name))}
    name, number = rf" *(?:{'|'.join(cut_names)})\+? *", f"(?:{os.getuid()}|{os.getgid()})"

    def stand_in(piece: str) -> str:
        if piece == "0":
            return number
        return rf"{name}(?:\(\d*\)?)? +" if "(" in piece else name

    def pattern(line: str) -> str:
        return "".join(stand_in(piece) if n % 2 else re.escape(piece) for n, piece in enumerate(_ROOT.split(line)))

    lines = got.split("\n")
    for position, (line, wanted) in enumerate(zip(lines, expected.split("\n"), strict=False)):
        if re.fullmatch(pattern(wanted), line):
            lines[position] = wanted
    return "\n".join(lines)


def differences(case: Path, testbeds: queue.Queue, options: argparse.Namespace) -> list[str]:
    testbed = testbeds.get()
    try:
        got, expected_file = testbed.output_of(case, options.timeout), case.with_suffix(".out")
        if options.record:
            expected_file.write_text(got)
            return []
        expected = expected_file.read_text()
        if (got := as_root_would_see(got, expected)) == expected:
            return []
        logs = testbed.cluster.daemon_logs() if testbed.cluster and options.logs else ""
        # The case may have left a node drained, which must not fail the next.
        testbed.close()
        diff = difflib.unified_diff(expected.split("\n"), got.split("\n"), "slurm", "got", lineterm="")
        return [*diff, *logs.splitlines()]
    finally:
        testbeds.put(testbed)


def find_cases(names: list[str]) -> list[Path]:
    cases = []
    for name in names or [CASES]:
        path = Path(name).resolve()
        found = sorted(path.glob("*.sh")) if path.is_dir() else [path] if path.is_file() else CASES.glob(f"{name}*.sh")
        if not (found := sorted(found)):
            sys.exit(f"no case is named {name}")
        cases += found
    return cases


def check_is_real_slurm() -> None:
    sbatch = shutil.which("sbatch")
    if os.getuid() != 0 or not sbatch or (Path(sbatch).resolve().parent / ".build").is_symlink():
        sys.exit("--record needs root, and real Slurm first on PATH")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="files, folders, or beginnings of names")
    parser.add_argument("--clusters", type=int, default=4, help="how many to start and use at once (default: 4)")
    parser.add_argument("--on-path", action="store_true", help="use the cluster on PATH, CANCELLING ALL ITS JOBS")
    parser.add_argument("--record", action="store_true", help="write NAME.out from real Slurm; implies --on-path")
    parser.add_argument("--logs", action="store_true", help="print the daemons' logs after a failure")
    parser.add_argument("--quiet", action="store_true", help="name failing cases without their diffs")
    parser.add_argument("--timeout", type=float, default=150, help="seconds for one case")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    cases, own = find_cases(options.cases), not (options.on_path or options.record)
    if options.record:
        check_is_real_slurm()
    count = max(1, min(options.clusters, len(cases))) if own else 1
    testbeds, failed = queue.Queue(), 0
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            testbeds.put(stack.enter_context(contextlib.closing(Testbed(own))))
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        runs = {pool.submit(differences, case, testbeds, options): case for case in cases}
        for run in as_completed(runs):
            if lines := run.result():
                failed += 1
                print(f"FAIL {runs[run].stem}", *([] if options.quiet else lines), sep="\n", flush=True)
    print(f"recorded {len(cases)}" if options.record else f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
