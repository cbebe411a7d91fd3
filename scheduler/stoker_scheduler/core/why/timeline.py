"""A job's story, from its event log."""

from collections.abc import Iterable

from stoker_protos.job_pb2 import Job, JobEvent, State
from stoker_protos.why_pb2 import Explanation

_FIRST_EVENTS, _LAST_EVENTS = 3, 97
_LEFT_OUT = frozenset({"hint", "retained"})


def timeline(job: Job, events: Iterable[JobEvent], failure: Explanation.Failure | None) -> list[JobEvent]:
    story = [event for event in events if event.kind not in _LEFT_OUT and event.attempt <= job.attempt]
    # Stacks are long, and the latest say the most.
    last_hang = max((index for index, event in enumerate(story) if event.kind == "hung"), default=0)
    story = [event for index, event in enumerate(story) if event.kind != "stacks" or index > last_hang]
    for index, event in enumerate(story):
        if event.kind == "ended" and event.attempt == job.attempt:
            # The verdict says the rest, and says it better.
            story[index] = JobEvent(at=event.at, job_id=job.id, attempt=job.attempt, kind="ended")
            story[index].text = State.Name(job.state)
    if failure:
        who = f"rank {failure.rank}" if failure.HasField("rank") else "the script"
        event = JobEvent(at=failure.at, job_id=job.id, attempt=job.attempt, kind="failed")
        event.text = f"{who} on {failure.node}"
        # A node's clock may differ from the controller's, and the failure did come between the start and the end.
        later = (
            index
            for index, other in enumerate(story)
            if other.attempt == job.attempt and (other.kind == "ended" or other.at > max(failure.at, job.started_at))
        )
        story.insert(next(later, len(story)), event)
    return story[:_FIRST_EVENTS] + story[_FIRST_EVENTS:][-_LAST_EVENTS:]
