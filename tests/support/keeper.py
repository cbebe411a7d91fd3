"""A real keeper, with the test in the agent's place."""

import os
import subprocess
import sys
from collections import defaultdict

from stoker.sockets import connect_to, listen_at
from stoker_agent.accounts import own_account
from stoker_agent.keeper.protocol import Attach, Control, EventKind, Launch, Task, Written, frame, messages
from tests.support.cluster import PATIENCE_SECONDS


class Link:
    def __init__(self, path, first):
        self.socket = connect_to(path)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.incoming = messages(self.socket)
        self.send(first)

    def send(self, message, payload=b""):
        self.socket.sendall(frame(message, payload))

    def receive(self):
        return next(self.incoming)[0]


class Reader(Link):
    """Plays srun. `streams` has the bytes by rank and kind, and `events` what else came, in order."""

    def __init__(self, path, key, offset=0, observe=False):
        super().__init__(path, Attach(key, offset, observe))
        self.streams = defaultdict(bytes)
        self.events = []
        self.last = None

    @property
    def stdout(self):
        return self.streams[0, EventKind.STDOUT]

    @property
    def stderr(self):
        return self.streams[0, EventKind.STDERR]

    def until(self, condition, acknowledge=True):
        while not (self.last and condition(self)):
            self.last, payload = next(self.incoming)
            for rank, kind, number in self.last.events:
                if kind in (EventKind.STDOUT, EventKind.STDERR):
                    self.streams[rank, kind] += payload[:number]
                    payload = payload[number:]
                else:
                    self.events.append((rank, kind, number))
            if acknowledge:
                self.send(Written(self.last.offset))
        return self

    def to_the_end(self):
        return self.until(lambda reader: reader.last.finished)


class Keeper:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "keeper.sock"
        self._links = []
        with listen_at(self.path, 0o600) as listener:
            command = [sys.executable, "-X", "utf8", "-m", "stoker_agent.keeper", str(listener.fileno()), self.path]
            self.process = subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.DEVNULL)
        self.take_over()

    def connect(self, first):
        self._links.append(Link(self.path, first))
        return self._links[-1]

    def attach(self, key="step", **options):
        """The keeper must have confirmed the step."""
        self._links.append(Reader(self.path, key, **options))
        return self._links[-1]

    def take_over(self):
        """Be a new agent."""
        self.control = self.connect(Control())
        self.statuses = {status.key: status for status in self.control.receive().steps}

    def launch(self, script, key="step", tasks=1, task=None, **options):
        """Run `script` in bash, or a list of arguments as they are. `task` has further fields for each Task."""
        arguments = ["bash", "-c", script] if isinstance(script, str) else script
        variables = [{"PATH": os.environ["PATH"], "RANK": str(rank)} for rank in range(tasks)]
        all_tasks = [Task(rank, arguments, variables[rank], **task or {}) for rank in range(tasks)]
        defaults = {"account": own_account(), "directory": str(self.folder), "streamed": True, "kill_wait_seconds": 600}
        self.statuses.pop(key, None)
        self.control.send(Launch(key, tasks=all_tasks, **defaults | options))
        return self.status(key)

    def status(self, key="step", condition=lambda status: True):
        while key not in self.statuses or not condition(self.statuses[key]):
            status = self.control.receive()
            self.statuses[status.key] = status
        return self.statuses[key]

    def outcome(self, key="step"):
        return self.status(key, lambda status: status.outcome).outcome

    def close(self):
        self.process.kill()
        self.process.wait()
        for link in self._links:
            link.socket.close()
