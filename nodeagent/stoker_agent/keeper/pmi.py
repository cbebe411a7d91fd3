"""The process manager that MPI libraries find at PMI_FD. It answers both PMI-1 and PMI-2.

A task publishes pairs, waits at a fence, and can then read everyone's. The keeper gathers what its
own tasks publish; srun joins the nodes' parts and answers each node with the whole.

PMI-1 is lines of `name=value` words. It may be left for PMI-2 by `init`, after which a message is
six characters of length and then `name=value;` fields, in which a semicolon is doubled.
"""

import os
import re
import socket
from collections.abc import Callable

from stoker_agent.keeper.loop import Callback, Channel, Loop
from stoker_agent.keeper.protocol import Fence, PmiWorld

Fields = dict[str, str]

_MAX_MESSAGE_BYTES = 1 << 16
# What one node's tasks may publish in all.
_MAX_PUBLISHED_BYTES = 16 << 20
_LENGTH_BYTES = 6
_PMI2_FIELD = re.compile(r"([^=;]+)=((?:[^;]|;;)*);")
_MAPPING_KEY = "PMI_process_mapping"


class Malformed(Exception):
    pass


def take_message(buffer: bytearray, version: int) -> Fields | None:
    """Remove the first message from `buffer`, if it is all there."""
    if version == 1:
        if (end := buffer.find(b"\n")) < 0:
            if len(buffer) > _MAX_MESSAGE_BYTES:
                raise Malformed
            return None
        text = os.fsdecode(bytes(buffer[:end]))
        del buffer[: end + 1]
        # A value comes last, and may have spaces.
        head, has_value, value = text.partition(" value=")
        fields = {name: word for name, _, word in (field.partition("=") for field in head.split()) if name}
        return fields | ({"value": value} if has_value else {})
    if len(buffer) < _LENGTH_BYTES:
        return None
    length = bytes(buffer[:_LENGTH_BYTES]).strip()
    if not length.isdigit() or int(length) > _MAX_MESSAGE_BYTES:
        raise Malformed
    if len(buffer) < (end := _LENGTH_BYTES + int(length)):
        return None
    text = os.fsdecode(bytes(buffer[_LENGTH_BYTES:end]))
    del buffer[:end]
    fields, position = {}, 0
    # Not a search, which would begin again at each character of a long text that is no field, and stall the keeper.
    while field := _PMI2_FIELD.match(text, position):
        fields[field[1]], position = field[2].replace(";;", ";"), field.end()
    return fields


def encode_message(fields: Fields, version: int) -> bytes:
    if version == 1:
        return os.fsencode(" ".join(f"{name}={value}" for name, value in fields.items()) + "\n")
    body = os.fsencode("".join(f"{name}={value.replace(';', ';;')};" for name, value in fields.items()))
    return b"%-*d%b" % (_LENGTH_BYTES, len(body), body)


class PmiServer:
    """What the tasks of one step on this node share."""

    def __init__(
        self, loop: Loop, world: PmiWorld, ranks: list[int], on_fence: Callback, on_abort: Callable[[int, int], None]
    ) -> None:
        self.world = world
        self.on_abort = on_abort
        # This node's part of the round that waits for srun, and the last round that srun answered.
        self.fence: Fence | None = None
        self.answered = 0
        self.pairs: Fields = {_MAPPING_KEY: world.process_mapping}
        self.node_attributes: Fields = {}
        self._loop = loop
        self._task_count = len(ranks)
        self._on_fence = on_fence
        self._clients: dict[int, _Client] = {}
        self._unshared: Fields = {}
        self._published_bytes = 0
        self._at_fence: dict[int, Callback] = {}
        self._awaiting_attribute: dict[int, tuple[str, Callback]] = {}

    def connect(self, rank: int) -> int:
        """The descriptor for a task."""
        ours, its = socket.socketpair()
        self._clients[rank] = _Client(self._loop, ours, self, rank)
        return its.detach()

    def disconnect(self, rank: int) -> None:
        if client := self._clients.pop(rank, None):
            # An abort may be its last word.
            client.receive()
            client.close()

    def publish(self, key: str, value: str, to_node_only: bool = False) -> bool:
        self._published_bytes += len(key) + len(value) + 1
        if self._published_bytes > _MAX_PUBLISHED_BYTES:
            return False
        if not to_node_only:
            self.pairs[key] = self._unshared[key] = value
            return True
        self.node_attributes[key] = value
        for rank, (awaited, release) in list(self._awaiting_attribute.items()):
            if awaited == key:
                del self._awaiting_attribute[rank]
                release()
        return True

    def await_attribute(self, rank: int, key: str, release: Callback) -> None:
        self._awaiting_attribute[rank] = key, release

    def arrive(self, rank: int, release: Callback) -> None:
        self._at_fence[rank] = release
        if len(self._at_fence) == self._task_count and not self.fence:
            self.fence, self._unshared = Fence(self.answered + 1, list(self._unshared.items())), {}
            self._on_fence()

    def answer(self, whole: Fence) -> None:
        if self.fence and whole.round == self.fence.round:
            self.pairs.update(whole.pairs)
            self.fence, self.answered = None, whole.round
            waiting, self._at_fence = self._at_fence, {}
            for release in waiting.values():
                release()


class _Client(Channel):
    def __init__(self, loop: Loop, link: socket.socket, server: PmiServer, rank: int) -> None:
        super().__init__(loop, link)
        self._server = server
        self._rank = rank
        self._version = 1
        self._buffer = bytearray()
        self._aborted = False

    def handle(self, data: bytes) -> None:
        self._buffer += data
        try:
            while (request := take_message(self._buffer, self._version)) is not None:
                # A client waits for each reply. One that does not would have them pile up here.
                if self.busy:
                    raise Malformed
                (self._serve_pmi1 if self._version == 1 else self._serve_pmi2)(request)
        except Malformed:
            self.close()

    def _reply(self, command: str, ok: bool = True, **fields: object) -> None:
        reply = {"cmd": command, "rc": 0 if ok else -1, **fields}
        self.write(encode_message({name: str(value) for name, value in reply.items()}, self._version))

    def _abort(self, code: int) -> None:
        if not self._aborted:
            self._aborted = True
            self._server.on_abort(self._rank, code)

    def _serve_pmi1(self, request: Fields) -> None:
        server, key = self._server, request.get("key", "")
        match request.get("cmd"):
            case "init" if request.get("pmi_version") == "2":
                self._reply("response_to_init", pmi_version=2, pmi_subversion=0)
                self._version = 2
            case "init":
                self._reply("response_to_init", pmi_version=1, pmi_subversion=1)
            case "get_maxes":
                self._reply("maxes", kvsname_max=256, keylen_max=64, vallen_max=1024)
            case "get_appnum":
                self._reply("appnum", appnum=0)
            case "get_universe_size":
                self._reply("universe_size", size=server.world.size)
            case "get_my_kvsname":
                self._reply("my_kvsname", kvsname=server.world.name)
            case "put":
                self._reply("put_result", server.publish(key, request.get("value", "")))
            case "get" if key in server.pairs:
                self._reply("get_result", value=server.pairs[key])
            case "get":
                self._reply("get_result", False, msg="no_such_key")
            case "barrier_in":
                server.arrive(self._rank, lambda: self._reply("barrier_out"))
            case "finalize":
                self._reply("finalize_ack")
            case "abort":
                code = request.get("exitcode", "")
                self._abort(int(code) % 256 if re.fullmatch(r"-?[0-9]{1,10}", code) else 1)
            case "publish_name" | "unpublish_name" | "lookup_name" as command:
                self._reply(command.replace("_name", "_result"), False, msg="not_supported")
            case _:
                raise Malformed

    def _serve_pmi2(self, request: Fields) -> None:
        server, world = self._server, self._server.world
        command, key, value = (request.get(name, "") for name in ("cmd", "key", "value"))
        thread = {"thrid": request["thrid"]} if "thrid" in request else {}

        def reply(ok: bool = True, **fields: object) -> None:
            self._reply(f"{command}-response", ok, **thread, **fields)

        def reply_with(found: str | None) -> None:
            return reply(found="FALSE") if found is None else reply(found="TRUE", value=found)

        match command:
            case "fullinit":
                version = {"pmi-version": 2, "pmi-subversion": 0}
                reply(True, **version, rank=self._rank, size=world.size, appnum=0, debugged="FALSE", pmiverbose="FALSE")
            case "job-getid":
                reply(jobid=world.name)
            case "kvs-put" | "info-putnodeattr":
                reply(server.publish(key, value, to_node_only=command != "kvs-put"))
            case "kvs-get":
                reply_with(server.pairs.get(key))
            case "kvs-fence":
                server.arrive(self._rank, reply)
            case "info-getjobattr":
                reply_with({_MAPPING_KEY: world.process_mapping, "universeSize": str(world.size)}.get(key))
            case "info-getnodeattr" if request.get("wait", "").upper() == "TRUE" and key not in server.node_attributes:
                server.await_attribute(self._rank, key, lambda: reply_with(server.node_attributes[key]))
            case "info-getnodeattr":
                reply_with(server.node_attributes.get(key))
            case "finalize":
                reply()
            case "abort":
                self._abort(1)
            case _:
                reply(False, errmsg="not supported")
