"""Simulated time, and processes that run asyncio code on it."""

import asyncio
import heapq
from collections import Counter
from itertools import count

START = 1_000_000_000.0


class Violation(BaseException):
    """A broken promise. It is no `Exception`, which the product would catch and survive."""


class Clock:
    """One queue of everything that is due in any process, so that one thing happens at a time."""

    def __init__(self):
        self.now = START
        self.history = []
        # By how much each host's time of day is wrong.
        self.errors = Counter()
        self._host = ""
        self._due = []
        self._order = count()
        self._failure = None

    def time_of_day(self):
        """On the host whose code is running."""
        return self.now + self.errors[self._host]

    def note(self, *words):
        self.history.append((self.now, *words))

    def schedule(self, when, process, handle):
        heapq.heappush(self._due, (when, next(self._order), process, handle))

    def fail(self, error):
        self._failure = self._failure or error

    def advance(self):
        when, _, process, handle = heapq.heappop(self._due)
        if not process.is_alive or handle.cancelled():
            return
        if process.paused_until > when:
            self.schedule(process.paused_until, process, handle)
            return
        self.now, self._host = when, process.host
        asyncio._set_running_loop(process)
        handle._run()
        if self._failure:
            raise self._failure


class Process(asyncio.AbstractEventLoop):
    """An event loop that can be killed.

    Code that is running at the kill goes on to its next `await`, but whatever it then writes or sends is dropped.
    """

    def __init__(self, clock, host):
        self.clock, self.host = clock, host
        self.is_alive = True
        self.paused_until = 0
        self._tasks = {}

    def kill(self):
        self.is_alive = False

    def pause(self, seconds):
        self.paused_until = max(self.paused_until, self.clock.now + seconds)

    def bury(self):
        """Unwind its tasks now, and not whenever the garbage collector comes by."""
        self.kill()
        asyncio._set_running_loop(self)
        for task in list(self._tasks):
            task._log_destroy_pending = False
            task.get_coro().close()

    def time(self):
        return self.clock.now

    def call_soon(self, callback, *arguments, context=None):
        return self.call_at(self.clock.now, callback, *arguments, context=context)

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.clock.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        if self.is_alive:
            self.clock.schedule(max(when, self.clock.now), self, handle)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._on_task_done)
        return task

    def get_debug(self):
        return False

    def is_running(self):
        return self.is_alive

    def call_exception_handler(self, context):
        # The other reports come from the garbage collector, about futures that nobody waited for.
        if "handle" in context:
            self.clock.fail(context["exception"])

    def _on_task_done(self, task):
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.clock.fail(error)
