"""Fuzz each target for a while, guided by coverage. Corpora and findings are kept in build/fuzzing.

Guidance keeps inputs short, so afterwards pieces of them are repeated to find work that grows faster than its input.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

_HOME = Path(__file__).parents[2] / "build" / "fuzzing"
_MOST_SECONDS, _MOST_MEGABYTES = 20, 2048
_STRETCHED_BYTES = 60_000
_MOST_STRETCHED_SECONDS = 2


def load_targets(instrumenting=None):
    with instrumenting or nullcontext():
        from tests.fuzzing import parsers, peers, target  # noqa: F401
    return target.TARGETS


def guide(name, scratch, *arguments):
    import atheris

    instrumenting = atheris.instrument_imports(include=["stoker", "stoker_scheduler", "stoker_agent", "stoker_cli"])
    with instrumenting:
        from stoker_cli.commands import NAMES

        for command in NAMES:
            __import__(f"stoker_cli.commands.{command}")
    atheris.Setup([name, *arguments], load_targets(instrumenting)[name].reader(Path(scratch)))
    atheris.Fuzz()


def stretch(name, scratch, seconds):
    def give_up(*_):
        raise SystemExit(f"{name} took over {_MOST_STRETCHED_SECONDS} s with {piece!r} repeated: see {finding}")

    target, finding, chance = load_targets()[name], _HOME / name / "stretched", random.Random()
    read, inputs = target.reader(Path(scratch)), [path.read_bytes() for path in (_HOME / name / "corpus").iterdir()]
    signal.signal(signal.SIGPROF, give_up)
    until = time.monotonic() + float(seconds)
    while time.monotonic() < until:
        data = chance.choice([target.mutant(chance, inputs), chance.choice(target.examples)]) or b" "
        start = chance.randrange(len(data))
        piece = data[start : start + chance.choice([1, 1, 2, 3, 5, 10, 20, 100])]
        data = data[:start] + piece * (_STRETCHED_BYTES // len(piece)) + data[start:]
        finding.write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, _MOST_STRETCHED_SECONDS)
        read(data)
    signal.setitimer(signal.ITIMER_PROF, 0)
    finding.unlink(missing_ok=True)


def fuzz(name, seconds, scratch):
    """Whether nothing was found."""
    from tests.fuzzing import launcher

    home, target = _HOME / name, load_targets().get(name)
    (home / "corpus").mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(target.examples if target else launcher.EXAMPLES):
        (home / "corpus" / f"example-{number}").write_bytes(example)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in (target.words if target else [b"\0"]))
    (home / "words").write_text("".join(f'"{word}"\n' for word in words))
    limits = [f"-max_total_time={seconds}", f"-timeout={_MOST_SECONDS}", f"-rss_limit_mb={_MOST_MEGABYTES}"]
    arguments = [*limits, "-max_len=4096", f"-dict={home}/words", f"-artifact_prefix={home}/", home / "corpus"]
    if target:
        itself = [sys.executable, "-m", "tests.fuzzing"]
        commands = [
            [*itself, "guide", name, scratch, *arguments],
            [*itself, "stretch", name, scratch, str(seconds / 3)],
        ]
    else:
        commands = [[launcher.build(scratch), "-detect_leaks=0", *arguments]]
    options = {"cwd": _HOME.parents[1] if target else scratch, "env": os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}}
    with (home / "log").open("w") as log:
        is_clean = not any(
            subprocess.call(c, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options) for c in commands
        )
    lines = (home / "log").read_text(errors="replace").splitlines()
    summary = [line for line in lines if line.startswith("Done ")] if is_clean else ["FAILED", *lines[-40:]]
    print(f"{name}:", "\n".join(summary), flush=True)
    return is_clean


def main():
    from stoker.layout import Layout
    from stoker_cli.admin.processes import command_servers, stop

    names = [*load_targets(), "launcher"]
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(names))
    parser.add_argument("--seconds", type=int, default=60, help="for each")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(names):
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(names)}")
    failures = 0
    for name in options.targets or names:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                failures += not fuzz(name, options.seconds, Path(scratch))
            finally:
                stop(command_servers(Layout(Path(scratch))))
    return failures


if __name__ == "__main__":
    phase = {"guide": guide, "stretch": stretch}.get(sys.argv[1] if sys.argv[1:] else "")
    sys.exit(phase(*sys.argv[2:]) if phase else main())
