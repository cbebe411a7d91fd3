"""Small commands that each use a few of an Invocation's operations, and the two ways to run them.

`puppet.py DIR serve [IDLE_SECONDS]` is a command server for them.
`puppet.py DIR NAME ...` runs one in its own process.
"""

import asyncio
import dataclasses
import json
import os
import signal
import sys
from pathlib import Path

import uvloop

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.sockets import listen_at
from stoker.text import encode
from stoker_cli.commands import run_reporting
from stoker_cli.invocation import STDERR, STDIN, STDOUT, OpenMode
from stoker_cli.process import run_in_process
from stoker_cli.server.service import serve


async def describe(call, *_):
    await call.out(json.dumps(dataclasses.asdict(call.caller), default=sorted))


async def refuse(call):
    raise StokerError("no \x1b[2Jway", exit_status=255)


async def crash(call):
    raise KeyError("oops")


async def interleave(call):
    await call.write([(STDOUT, b"a"), (STDOUT, b"b"), (STDERR, b""), (STDERR, b"c"), (STDOUT, b"\xff")])
    return 3


async def copy(call, source="", target="", mode="TRUNCATE"):
    reading = await call.open(source, OpenMode.READ) if source else STDIN
    writing = await call.open(target, OpenMode[mode]) if target else STDOUT
    offset = int(call.caller.resume_token or 0)
    while data := await call.read(reading, offset, forget=True):
        offset += len(data)
        await call.write([(writing, data)], b"%d" % offset)
    await call.close(reading)
    await call.close(writing)


async def count_input(call, source, marker):
    """Reads everything before it writes anything, as sbatch does."""
    descriptor = await call.open(source, OpenMode.READ) if source else STDIN
    content = b""
    while data := await call.read(descriptor, len(content)):
        content += data
        Path(marker).write_bytes(call.caller.request_id.hex().encode() + b" " + content)
    await call.out(f"{len(content)}\n")


async def read_twice(call):
    waiting = asyncio.create_task(call.read(STDIN, 3))
    first, again = await call.read(STDIN, 0), await call.read(STDIN, 1)
    waiting.cancel()
    await call.write([(STDOUT, first + b" " + again + b"\n")])
    await call.write([(STDOUT, await call.read(STDIN, 3, forget=True))])
    await call.read(STDIN, 0)


async def read_until(call, path):
    """Takes input until a file appears."""

    async def drain():
        offset = 0
        while data := await call.read(STDIN, offset):
            offset += len(data)

    draining = asyncio.create_task(drain())
    await call.out("ready\n")
    while not Path(path).exists():
        await asyncio.sleep(0.01)
    draining.cancel()


async def status(call, path):
    mode, modified_at = await call.file_status(await call.open(path, OpenMode.READ))
    await call.out(f"{mode:o} {modified_at}")


async def flood(call, *caught):
    await call.catch(signal.Signals[name] for name in caught)
    while True:
        await call.write([(STDOUT, b"y\n" * 100_000)])


async def flood_until_signalled(call):
    await call.catch([signal.SIGTERM])
    flooding = asyncio.create_task(flood(call))
    await call.next_signal()
    flooding.cancel()
    return 7


async def echo_signals(call):
    await call.catch([signal.SIGUSR1, signal.SIGINT, signal.SIGHUP])
    if not call.caller.resume_token:
        await call.write([(STDOUT, b"ready\n")], b"ready")
    while True:
        number = await call.next_signal()
        await call.out(f"{signal.Signals(number).name}\n")


async def linger(call, farewell):
    try:
        await call.out("ready\n")
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0)
        Path(farewell).touch()


async def raw(call):
    await call.set_raw(True)
    await call.out(f"size {await call.terminal_size()}\n")
    await call.write([(STDOUT, b"got %r" % await call.read(STDIN, 0))])


async def parent(call, *arguments):
    async def forward():
        await call.signal_child(await call.next_signal())

    await call.catch([signal.SIGUSR1])
    await call.spawn(arguments, {"PATH": os.defpath, "WORD": "caf\udce9"}, "/usr")
    forwarding = asyncio.create_task(forward())
    ended = await call.wait_child()
    forwarding.cancel()
    await call.write([(STDOUT, encode(f"code {ended.code} signal {ended.signal}\n"))])


async def perform(call, name, *arguments):
    return await globals()[name](call, *arguments) or 0


def main(directory, name, *arguments):
    layout = Layout(Path(directory))
    if name != "serve":
        del sys.argv[1]
        sys.exit(run_in_process("srun", lambda call: perform(call, name, *arguments), layout))

    async def command(call):
        return await run_reporting(lambda call: perform(call, *call.caller.arguments), call)

    path = layout.command_socket(os.geteuid())
    path.parent.mkdir(parents=True, exist_ok=True)
    uvloop.run(serve(layout, listen_at(path, 0o600), path, command, *map(float, arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
