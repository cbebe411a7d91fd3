"""Asking the provider's script whether this machine is about to be taken back. A cloud tells only the machine."""

import asyncio
import logging
import os
import re
from pathlib import Path

from stoker import programs
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.spelling import quoted
from stoker_agent.outbox import Outbox
from stoker_protos.node_pb2 import Report

# Some clouds give 30 seconds.
_PAUSE_SECONDS, _PATIENCE_SECONDS = 3, 10

log = logging.getLogger(__name__)


async def keep_asking(layout: Layout, node: str, outbox: Outbox) -> None:
    script, last_trouble = layout.root / "spot-notice", ""
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        trouble = ""
        try:
            if os.path.exists(script) and (seconds := await ask(script, node)) is not None:
                log.warning("this machine will be taken back in %d s", seconds)
                # The outbox repeats it until the controller has it on record.
                outbox.add(Report(notice=Report.Notice(seconds=seconds)))
                return
        except StokerError as error:
            if (trouble := str(error)) != last_trouble:
                log.error("%s", trouble)
        last_trouble = trouble


async def ask(script: Path, node: str, patience_seconds: float = _PATIENCE_SECONDS) -> float | None:
    """The seconds that are left, or None while there is no notice. A script that fails gives none."""
    try:
        async with asyncio.timeout(patience_seconds):
            output = await programs.run([str(script)], str(script), env=os.environ | {"STOKER_NODE": node})
    except TimeoutError:
        raise StokerError(f"{script} gave no answer in {patience_seconds:g} s") from None
    if not (text := output.decode(errors="replace").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text):
        raise StokerError(f"{script} printed {quoted(text)}, which is not a number of seconds")
    return float(text)
