"""Which retained jobs a node gives up."""

from stoker_agent.core.budget import Kept, over_budget
from stoker_agent.core.state import JobKey


def dropped(jobs, most_jobs=100, most_bytes=100):
    """`jobs` are sizes, oldest first, with a negative one for a window that was asked for. Ids count from 1."""
    kept = [Kept(JobKey(number, 0), number, abs(size), size >= 0) for number, size in enumerate(jobs, start=1)]
    return [key.job_id for key in over_budget(reversed(kept), most_jobs, most_bytes)]


def test_nothing_goes_within_the_budget():
    assert dropped([50, 50], most_jobs=2) == []


def test_the_oldest_defaults_go_until_the_rest_fit():
    assert dropped([-1, 1, 1, 1], most_jobs=2) == [2, 3]
    assert dropped([-30, 30, 30, 30]) == [2]


def test_a_window_that_was_asked_for_never_goes():
    assert dropped([-200, 0, -1], most_jobs=0) == [2]


def test_a_job_that_could_never_fit_takes_no_other_with_it():
    assert dropped([10, 10, -50, 60]) == [4]
