"""What a node says of itself while a disk is full, or a process will not die."""

import errno

from stoker_agent.core import events
from stoker_agent.core.events import Clean, Send
from stoker_agent.disks import Disks
from stoker_agent.keeper.protocol import Forget
from stoker_protos.node_pb2 import Report, Troubles
from tests.agent.test_core import ACCOUNT, ATTEMPT, BATCH, JOB, START_JOB, Story, end, ended, start, status, told


def says(*reasons, stuck=()):
    return [Send(Report(troubles=Troubles(reasons=reasons, stuck=stuck)))]


def test_a_job_is_not_cleaned_up_under_a_process_that_lingers():
    story, lingering, reason = (
        Story(),
        status(BATCH, 0, drained=True),
        "Kill task failed: a process of job 7 will not die",
    )
    lingering.status.outcome.lingers = True
    assert Send(ended(BATCH)) in story(START_JOB, events.Prepared(JOB, ACCOUNT), start(BATCH), lingering)
    assert story(events.Acknowledged(ended(BATCH))) == []
    assert story(events.Tick(1)) == says(reason)
    assert Clean(story.record) not in story(end())
    assert story(events.Tick(1)) == says(reason, stuck=[ATTEMPT])
    assert story(events.Tick(1)) == []

    effects = story(status(BATCH, 0, drained=True))
    assert (effects[:1], effects[-1]) == (told(Forget("7.0.-1")), Clean(story.record))
    assert story(events.Tick(1)) == says()


def test_a_full_disk_needs_no_admin():
    story = Story()
    assert story(START_JOB, events.DisksChecked(["/x"])) == says("The disk of /x is full")
    [failed] = story(events.PreparationFailed(JOB, "no room", node_fault=True, passing=True))
    assert (failed.report.job_failed.node_fault, failed.report.job_failed.drain) == (True, False)
    assert story(events.DisksChecked([])) == says()


def test_a_disk_with_room_is_not_blamed(tmp_path):
    disks = Disks([tmp_path])
    assert not disks.take_blame(OSError(errno.ENOSPC, "as from a limit on cgroups"))
    assert disks.full() == []
