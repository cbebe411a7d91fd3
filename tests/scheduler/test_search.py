"""Searching and paging the queue."""

import pytest

from stoker.errors import StokerError
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core import listing
from stoker_scheduler.core.listing import JobFilter, live_jobs, sift
from tests.scheduler.simulation import ADMIN, BOB


def found(sim, **query):
    job_filter = JobFilter(JobQuery(**query))
    list(sift(sim.cluster, job_filter))
    return [job.id for job in live_jobs(sim.cluster, job_filter)]


def test_every_word_must_be_in_what_a_listing_shows(sim):
    first = sim.submit("--hold -J ResNet-Große --comment=baseline --flag optimizer=adam")
    second = sim.submit("--hold -J resnet --array=1-9", caller=BOB)
    assert found(sim, search="RESNET") == [first, second]
    assert found(sim, search="resnet base") == found(sim, search="GROßE") == [first]
    assert found(sim, search="bob") == found(sim, search=f"{second}_") == [second]
    assert first in found(sim, search=str(first))
    assert found(sim, search="adam") == found(sim, search="%") == []
    with pytest.raises(StokerError, match="at most 20 words"):
        found(sim, search=" ".join(map(str, range(21))))


def test_pages_go_from_the_newest_and_new_jobs_do_not_shift_them(sim):
    ids = [sim.submit("--hold") for _ in range(5)][::-1]
    assert found(sim, latest=2) == ids[:2]
    sim.submit("--hold")
    assert found(sim, latest=2, before_id=ids[1]) == ids[2:4]
    assert found(sim, latest=2, before_id=ids[3]) == ids[4:]


def test_a_long_search_pauses_and_shows_the_queue_as_it_is_afterwards(sim, monkeypatch):
    monkeypatch.setattr(listing, "_SIFTED_AT_ONCE", 2)
    oldest, unseen, seen, other, gone, newest = (sim.submit(f"--hold -J {name}") for name in "zzzyzy")
    job_filter = JobFilter(JobQuery(search="z", latest=2))
    pauses = sift(sim.cluster, job_filter)
    next(pauses)
    sim.cancel(gone)
    sim.cancel(unseen)
    assert list(pauses) == []
    assert job_filter.ruled_out == {other, newest}
    assert [job.id for job in live_jobs(sim.cluster, job_filter)] == [seen, oldest]
    late = sim.submit("--hold -J z")
    assert [job.id for job in live_jobs(sim.cluster, job_filter)] == [late, seen]


def test_a_page_holds_a_copy_of_each_job_whatever_its_size():
    sizes = [*range(120, 130), *range(16_376, 16_386), 3 << 20]
    jobs = [Job(), *(Job(command=bytes(size)) for size in sizes)]
    assert list(listing.page_for(ADMIN, jobs).jobs) == jobs
