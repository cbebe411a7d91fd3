"""Showing a page in the user's browser, where there is one."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from stoker.artifacts.collecting import make_runs_folder

_RUNS = Path("runs")

NoOpen = Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")]


def save_report(report: str, path: Path | None, default_name: str) -> Path:
    if path is None:
        make_runs_folder(_RUNS)
        path = _RUNS / default_name
    elif path.is_dir():
        path /= default_name
    path.write_text(report, encoding="utf-8")
    return path.absolute()


def open_in_browser(url: str) -> None:
    """With no display, Python would fall back on a text browser, which takes over the terminal."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        # In a process of its own, since some browsers do not return until they are closed, and many chatter.
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
