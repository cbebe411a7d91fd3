"""Runs the commands of puppet.py through the real launcher, or in a process of their own. There is no cluster."""

import os
import subprocess
import sys
from pathlib import Path

from stoker.layout import Layout
from stoker.sockets import is_listening
from stoker_cli.links import install_commands
from tests.support.cluster import PATIENCE_SECONDS, clean_environment, kill, need_launcher, wait_until

PUPPET = Path(__file__).with_name("puppet.py")


class Stage:
    def __init__(self, root, *, native):
        if native:
            need_launcher()
        self.layout = Layout(root)
        self.program = [str(root / "bin" / "srun")] if native else [sys.executable, str(PUPPET), str(root)]
        self._started = []
        install_commands(self.layout)
        self.layout.run.mkdir()
        self.socket = self.layout.command_socket(os.geteuid())

    def start_server(self, *arguments):
        self.server = self.start(sys.executable, PUPPET, self.layout.root, "serve", *arguments, stderr=None)
        wait_until(lambda: is_listening(self.socket), "the server to listen")

    def restart_server(self):
        kill(self.server.pid)
        self.start_server()

    def start(self, *words, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environ = clean_environment() | {"STOKER_PATIENCE": str(PATIENCE_SECONDS)} | (env or {})
        self._started.append(subprocess.Popen(words, env=environ, **pipes | options))
        return self._started[-1]

    def begin(self, *arguments, **options):
        return self.start(*self.program, *arguments, **options)

    def run(self, *arguments, input=b"", **options):
        return outcome(self.begin(*arguments, **options), input)

    def sh(self, script, **options):
        """In the script, "$@" is the program."""
        return outcome(self.start("bash", "-c", script, "bash", *self.program, **options))

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def outcome(process, input=b""):
    stdout, stderr = process.communicate(input, timeout=PATIENCE_SECONDS)
    return process.returncode, stdout, stderr
