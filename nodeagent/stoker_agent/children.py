"""Programs that the agent runs itself.

asyncio's own way will not do. Under uvloop it forks, and gRPC then starts its threads in the child, where they may
crash before the exec. `subprocess` uses vfork, of which gRPC hears nothing.
"""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.1
_DYING_SECONDS = 1


@dataclass
class Child:
    process: subprocess.Popen[bytes]
    output: asyncio.StreamReader

    async def wait(self) -> int:
        """Meant for when its output has ended, and so it is about to."""
        pause = _FIRST_PAUSE_SECONDS
        while (status := self.process.poll()) is None:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return status


@asynccontextmanager
async def running(command: Sequence[str], **options: Any) -> AsyncIterator[Child]:
    """`options` are Popen's, and make a pipe of stdout or of stderr. It is killed if it outlasts the block."""
    loop, output = asyncio.get_running_loop(), asyncio.StreamReader()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/", **options)
    child, pipe = Child(process, output), None
    try:
        protocol = asyncio.StreamReaderProtocol(output)
        pipe, _ = await loop.connect_read_pipe(lambda: protocol, process.stdout or process.stderr)
        yield child
    finally:
        process.kill()
        if pipe:
            pipe.close()
        # One that is stuck in the kernel is reaped by a later Popen.
        with suppress(TimeoutError):
            async with asyncio.timeout(_DYING_SECONDS):
                await child.wait()
