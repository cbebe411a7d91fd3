"""A command on a terminal of its own, as a person would run it."""

import fcntl
import os
import select
import struct
import termios

from tests.support.cluster import need, wait_until


class Terminal:
    def __init__(self, cluster, *arguments, rows=24, columns=80, **options):
        self._master, self._slave = os.openpty()
        self.screen = ""
        self.resize(rows, columns)
        self.initial_modes = self.modes()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self.process = cluster.start(need("setsid"), "--ctty", *arguments, start_new_session=False, **streams | options)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        print(self._look())
        os.close(self._slave)
        os.close(self._master)

    def modes(self):
        return termios.tcgetattr(self._master)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        wait_until(lambda: text in self._look(), f"{text!r} on the screen")

    def exit_status(self):
        wait_until(lambda: self._look() is not None and self.process.poll() is not None, "the command to end")
        self._look()
        return self.process.returncode

    def _look(self):
        while select.select([self._master], [], [], 0)[0]:
            self.screen += os.read(self._master, 1 << 16).decode(errors="replace")
        return self.screen
