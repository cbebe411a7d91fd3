"""What the engine has done since the controller started."""

from bisect import bisect_left
from collections import Counter

from stoker_protos.job_pb2 import State
from stoker_scheduler.core.outcome import Changes

BATCH_BOUNDS_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)


class Vitals:
    def __init__(self) -> None:
        self.job_events: Counter[str] = Counter()
        self.ends: Counter[State.ValueType] = Counter()
        # How many took up to each bound, and last those that took longer.
        self.batches = [0] * (len(BATCH_BOUNDS_SECONDS) + 1)
        self.batch_seconds = 0.0
        self.failed_batches = 0
        # Why the last commit failed, until one succeeds.
        self.trouble = ""

    def on_committed(self, changes: Changes, seconds: float) -> None:
        self.trouble = ""
        self.batches[bisect_left(BATCH_BOUNDS_SECONDS, seconds)] += 1
        self.batch_seconds += seconds
        for event in changes.events:
            self.job_events[event.kind] += 1
            if event.kind == "ended":
                self.ends[changes.jobs[event.job_id, event.attempt].state] += 1

    def on_failed(self, trouble: str) -> None:
        self.failed_batches += 1
        self.trouble = trouble
