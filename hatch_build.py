"""Compiles the launcher and the starter while a wheel is built. Without a C compiler, Python does their work.

Run as a script, it brings those of a checkout up to date.
"""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
# Each lies beside its sources.
PROGRAMS = ["cli/stoker_cli/launcher/stoker-launcher", "nodeagent/stoker_agent/keeper/native/stoker-starter"]

_FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-s"]


def compile_program(program: str, target: Path) -> str | None:
    """Static if that can be, since it starts faster and runs in any container. Returns what went wrong, if anything."""
    # One from older sources must not stay in use.
    target.unlink(missing_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    sources = sorted((ROOT / program).parent.glob("*.c"))
    command = [*compiler, *_FLAGS, "-o", str(target), *map(str, sources), "-lrt"]
    for linking in (["-static"], []):
        try:
            built = subprocess.run([*command, *linking], capture_output=True, text=True, errors="replace")
        except OSError as error:
            return f"{compiler[0]}: {error.strerror}"
        if built.returncode == 0:
            return None
    return built.stderr.strip() or f"{compiler[0]} failed"


class NativeHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        for program in PROGRAMS:
            name = Path(program).name
            target = ROOT / program if is_editable else Path(self._scratch.name, name)
            if problem := compile_program(program, target):
                self.app.display_warning(f"{name} was not built, so commands and jobs will start slowly. {problem}")
            elif not is_editable:
                build_data["force_include"][str(target)] = program.partition("/")[2]
                build_data["pure_python"] = False
                build_data["tag"] = f"py3-none-linux_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    sys.exit("\n".join(filter(None, [compile_program(program, ROOT / program) for program in PROGRAMS])) or None)
