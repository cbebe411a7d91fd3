"""The execution log: what the node has done for a run."""

import os
import time
from contextlib import suppress

from stoker.outputs import EXECUTION_LOG
from stoker.text import legible
from stoker_agent.runs.plan import Plan


def log_path(plan: Plan) -> str:
    return os.path.join(plan.folder.logs, EXECUTION_LOG)


def note(plan: Plan, text: str) -> None:
    """A full disk must not keep the results from being stored."""
    with suppress(OSError), open(log_path(plan), "a", encoding="utf-8") as log:
        log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {legible(text)}\n")
