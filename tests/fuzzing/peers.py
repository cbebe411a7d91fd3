"""The servers that read from a user's programs: PMI, the door and the command server."""

import asyncio
import logging
import os
import pwd
import socket
import struct
from contextlib import AsyncExitStack, contextmanager, suppress
from unittest.mock import patch

from stoker.client import Cluster
from stoker.door import ASK_CREDENTIAL, ASK_SERVER, ask_admission
from stoker.layout import Layout
from stoker.sockets import connect_to
from stoker.trust.scope import Scope
from stoker_agent.keeper import loop as keeper_loop
from stoker_agent.keeper.pmi import PmiServer, encode_message
from stoker_agent.keeper.protocol import PmiWorld, from_json, to_json
from stoker_cli.commands import NAMES, dispatch
from stoker_cli.server.link import Link
from stoker_cli.server.protocol import HEADER, VERSION, Kind
from stoker_cli.server.service import _Calls
from tests.agent.test_door import door as open_own_door
from tests.fuzzing.parsers import OPTION_NAMES
from tests.fuzzing.target import target

_PMI1 = ["get_maxes", "get_appnum", "get_universe_size", "get_my_kvsname", "put", "barrier_in", "get", "abort"]
_PMI2 = ["fullinit", "job-getid", "kvs-put", "kvs-fence", "kvs-get", "info-getnodeattr", "info-putnodeattr", "abort"]
_FIELDS = {"key": "k", "exitcode": "3", "wait": "TRUE", "thrid": "1", "value": "a b;c"}


_PMI_WORDS = [word.encode() for word in (*_PMI1, *_PMI2, "info-getjobattr", "lookup_name", "PMI_process_mapping")]
_TO_PMI2 = b"cmd=init pmi_version=2\n"


@target(
    [
        b"".join(encode_message({"cmd": command, **_FIELDS}, 1) for command in ["init", *_PMI1, "finalize"]),
        _TO_PMI2 + b"".join(encode_message({"cmd": command, **_FIELDS}, 2) for command in _PMI2),
    ],
    _PMI_WORDS,
)
def pmi(_):
    loop = keeper_loop.Loop()

    def read(data):
        server = PmiServer(loop, PmiWorld("7.0", 1, "(vector,(0,1,1))"), [0], lambda: None, lambda rank, code: None)
        # The keeper's loop would print an exception and go on.
        with socket.socket(fileno=server.connect(0)) as task, patch.object(keeper_loop, "_call", lambda act: act()):
            try:
                for piece in _pieces(data):
                    with suppress(ConnectionError):
                        task.sendall(piece)
                    loop.turn(0)
                    if server.fence:
                        server.answer(from_json(to_json(server.fence)))
            finally:
                server.disconnect(0)

    return read


@target([b"\f".join(encode_message({"cmd": command, **_FIELDS}, 2)[6:] for command in _PMI2)], _PMI_WORDS)
def pmi2_bodies(folder):
    """Form feeds part the input into messages, whose lengths are then true."""
    read = pmi(folder)
    return lambda data: read(_TO_PMI2 + b"".join(b"%-6d%b" % (len(body), body) for body in data.split(b"\f")))


@target([b"C", b"S", b"\fC\fS\f\fCS\f?", b"C\n\fS\n\f\n"], [ASK_CREDENTIAL, ASK_SERVER, b"\f", b"\n"])
def door(folder):
    """Form feeds part the input into visits. One that ends in a newline leaves without its answer."""
    layout, me = Layout(folder), pwd.getpwuid(os.geteuid()).pw_name
    loop, opened = asyncio.new_event_loop(), AsyncExitStack()
    loop.run_until_complete(opened.enter_async_context(open_own_door(layout, Scope("n1", owner=me, trusted=True))))

    async def visit(words):
        with suppress(ConnectionError), connect_to(layout.door("n1")) as visitor:
            await loop.sock_sendall(visitor, words)
            if not words.endswith(b"\n"):
                visitor.shutdown(socket.SHUT_WR)
                while await loop.sock_recv(visitor, 1 << 16):
                    pass

    async def visits(data):
        await asyncio.gather(*map(visit, data.split(b"\f")[:8]))
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0)
        assert (await ask_admission(layout)).credential

    def read(data):
        with _no_tracebacks(loop):
            loop.run_until_complete(visits(data))

    # The door closes when this is collected.
    read.door = opened
    return read


def hello(words):
    caller = struct.pack("=16sqqqq16q", b"request", 0o22, 0, 0, len(words) - 1, *16 * [-1])
    strings = b"\0".join([words[0], b"/work", *words[1:], b"HOME=/home/ada", b""])
    return frame(Kind.HELLO, 0, [VERSION], caller + strings)


def frame(kind, id, numbers, payload=b""):
    return HEADER.pack(kind, id, *[*numbers, 0, 0, 0][:3], len(payload)) + payload


def _conversation(line):
    script = b"#!/bin/sh\n#SBATCH -N2\ntrue\n"
    replies = [frame(Kind.REPLY, 1, [3, 1], script), frame(Kind.SIGNALLED, 0, [2]), frame(Kind.REPLY, 2, [0])]
    return hello(line.split()) + b"".join(replies) + frame(Kind.CHILD_ENDED, 0, [1])


_COMMAND_LINES = [
    *(b"sbatch -N2 --export-file=3 job.sh a", b"sbatch --wrap=true -F nodes -t 5", b"salloc -n2 --gpus=1 sh"),
    *(b"srun --multi-prog --cpu-bind=map_cpu:0,1 --gpu-bind=per_task:1 --jobid=1 -i 0 conf", b"sattach 1.0"),
    *(b"squeue -j 1_[2-3] -t PD,R -o %.18i -S -p -i 5", b"sinfo -t idle&drain -n n[1-2] -O nodelist:5"),
    *(b"sacct -S 2020-01-02T03:04 -E now-1days -o jobid%20 -j 1.batch --units=G", b"sstat -j 1.0 -o maxrss"),
    *(b"scancel -s USR1 -t PD 1_2 3.0", b"sbcast -f a b", b"scontrol show hostlistsorted n2,n1", b"scontrol"),
    *(b"scontrol update JobId=1 TimeLimit=+5 Priority=3 Nice=-4 NumNodes=1-2", b"scontrol show hostnames n[1-3]"),
    *(b"scontrol create reservation StartTime=now Duration=5 NodeCnt=1 Users=ada Flags=maint", b"scontrol hold 1,2"),
    *(b"scontrol update NodeName=n1 State=DRAIN Reason=x Weight=2", b"scontrol update PartitionName=p MaxTime=5"),
    *(name.encode() + b" --help" for name in NAMES),
]


class _Launcher:
    """A transport. With `replies` it answers each request with the next of them, and then with success."""

    def __init__(self, calls, replies=None):
        self.link, self._replies = Link(calls.start), replies
        self._requests_left = 200
        self.link.connection_made(self)

    def write(self, message):
        kind, id, *_ = HEADER.unpack_from(message)
        self._requests_left -= 1
        if id and self._replies is not None:
            content = next(self._replies, b"") if kind in (Kind.OPEN, Kind.READ) else b""
            reply = frame(Kind.REPLY, id, [3, 1] if kind == Kind.OPEN else [0], content)
            asyncio.get_running_loop().call_soon(self.link.data_received, reply)

    def close(self):
        self._requests_left = 0

    def is_closing(self):
        return self._requests_left <= 0

    def get_extra_info(self, _):
        return self

    def setsockopt(self, *_):
        pass


def _command_server(folder, converse):
    """The real commands, of a cluster that is not running."""
    loop, layout = asyncio.new_event_loop(), Layout(folder)

    async def serve(data):
        async with Cluster.at(layout) as cluster:
            calls = _Calls(layout, cluster, dispatch)
            launcher = await converse(calls, data)
            for _ in range(100):
                if calls.running:
                    await asyncio.sleep(0)
            launcher.close()
            launcher.link.connection_lost(None)
            for command in list(calls.running):
                with suppress(asyncio.CancelledError):
                    await command

    def read(data):
        with _no_tracebacks(loop):
            loop.run_until_complete(serve(data))

    return read


@target(map(_conversation, _COMMAND_LINES), [struct.pack("=q", number) for number in (-1, -(2**63), 2**63 - 1, 2**31)])
def command_server(folder):
    """Any bytes at all, in place of a launcher's."""

    async def converse(calls, data):
        launcher = _Launcher(calls)
        for piece in _pieces(data):
            if not launcher.is_closing():
                launcher.link.data_received(piece)
                await asyncio.sleep(0)
        return launcher

    return _command_server(folder, converse)


@target([line + b"\f#!/bin/sh\n0-1 a %t\n" for line in _COMMAND_LINES], OPTION_NAMES)
def command_lines(folder):
    """From a launcher that keeps to the protocol. After each form feed comes what the next file holds."""

    async def converse(calls, data):
        line, *files = data.split(b"\f")
        launcher = _Launcher(calls, iter(files))
        launcher.link.data_received(hello(line.replace(b"\0", b"").split(b" ")))
        return launcher

    return _command_server(folder, converse)


def _pieces(data):
    """As a socket might deliver it."""
    size = max(1 + sum(data[:4]) % 64, len(data) // 16)
    return (data[start : start + size] for start in range(0, len(data), size))


@contextmanager
def _no_tracebacks(loop):
    """A server outlives an exception by logging it."""
    errors = []

    def on_log(record):
        if record.exc_info and record.name.startswith("stoker"):
            errors.append(record.exc_info[1])

    def on_trouble(_, context):
        # A plain future is a reply that nobody waited for.
        if "exception" in context and type(context.get("future")) is not asyncio.Future:
            errors.append(context["exception"])

    handler = logging.Handler()
    handler.emit = on_log
    loop.set_exception_handler(on_trouble)
    with patch.object(logging.root, "handlers", [handler]):
        yield
    if errors:
        raise AssertionError("the server logged an exception") from errors[0]
