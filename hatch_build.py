"""Compiles the launcher while a wheel is built. Without a C compiler the commands run as Python scripts instead.

Run as a script, it brings the launcher of a checkout up to date.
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

SOURCES = Path(__file__).parent / "cli" / "stoker_cli" / "launcher"
NAME = "stoker-launcher"

_FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-s"]


def compile_launcher(target: Path) -> str | None:
    """Static if that can be, since it starts faster and runs in any container. Returns what went wrong, if anything."""
    # One from older sources must not stay in use.
    target.unlink(missing_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, *_FLAGS, "-o", str(target), *map(str, sorted(SOURCES.glob("*.c"))), "-lrt"]
    for linking in (["-static"], []):
        try:
            built = subprocess.run([*command, *linking], capture_output=True, text=True, errors="replace")
        except OSError as error:
            return f"{compiler[0]}: {error.strerror}"
        if built.returncode == 0:
            return None
    return built.stderr.strip() or f"{compiler[0]} failed"


class LauncherHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        target = (SOURCES if is_editable else Path(self._scratch.name)) / NAME
        if problem := compile_launcher(target):
            self.app.display_warning(f"The launcher was not built, so Slurm's commands will start slowly. {problem}")
        elif not is_editable:
            build_data["force_include"][str(target)] = f"stoker_cli/launcher/{NAME}"
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-linux_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    sys.exit(compile_launcher(SOURCES / NAME))
