"""The checks that need no cluster. Most are the agent's, which is a program of its own."""

import asyncio
import json
import sys
import tempfile

from stoker.findings import Finding, Verdict, fault, limited, sound
from stoker.layout import Layout
from stoker.text import legible
from stoker_cli.links import has_native_launcher

# For Python to start on a busy machine.
_START_SECONDS = 30


def launcher() -> Finding:
    if has_native_launcher():
        return sound("launcher", "native")
    detail = "there was no C compiler, so each command starts Python, which is slow"
    return limited("launcher", detail, "Install a C compiler, and then Stoker again.")


async def as_an_agent(layout: Layout, seconds: float) -> list[Finding]:
    command = [sys.executable, "-P", "-m", "stoker_agent.checks", str(layout.root), str(seconds)]
    # Not pipes: a process that is stuck in the driver would hold them open for ever.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=errors)
        try:
            status = await asyncio.wait_for(process.wait(), seconds + _START_SECONDS)
        except TimeoutError:
            process.kill()
            return [fault("agent", "its checks hang", "See `dmesg` for a file system that does not answer.")]
        output.seek(0)
        errors.seek(0)
        if status:
            cause = legible(errors.read().strip().rpartition(b"\n")[2]) or f"status {status}"
            return [fault("agent", f"an agent could not run here: {cause}", "Install Stoker again.")]
        return [Finding(**each | {"verdict": Verdict(each["verdict"])}) for each in json.load(output)]
