"""One user's flood does not starve another. Nothing is timed: what was served first is counted."""

import asyncio
import time

import pytest

from stoker.config.model import LimitsConfig
from stoker.errors import StokerError
from stoker_scheduler.rpc import turns


class Controller:
    def __init__(self, **limits):
        self.turns, self.limits, self.served = turns.Turns(self.catch_up), LimitsConfig(**limits), []
        self.common_line = asyncio.Queue()

    async def catch_up(self, method):
        await self.common_line.join()

    def call(self, user, method="Submit", size=0, until=None, cpu_seconds=0):
        async def work():
            self.served.append(user)
            done_at = time.thread_time() + cpu_seconds
            while time.thread_time() < done_at:
                pass
            if until:
                await until.wait()

        return asyncio.create_task(self.turns.serve(user, method, size, self.limits, work()))


@pytest.mark.parametrize("method", ["Submit", "AwaitJob"])
@pytest.mark.parametrize("flooders", [1, 5])
def test_a_call_behind_a_flood_waits_for_one_round_of_it(method, flooders):
    async def story():
        controller, committed = Controller(), asyncio.Event()
        flood = [controller.call(f"flooder{n % flooders}", method, until=committed) for n in range(2000)]
        await controller.call("ada")
        committed.set()
        await asyncio.gather(*flood)
        return controller.served

    served = asyncio.run(story())
    assert (served.index("ada"), len(served)) == (flooders * turns.ROUND, 2001)


def test_a_flood_that_is_handed_over_no_faster_than_it_is_served_is_overtaken_too():
    """That is how gRPC does it, so the controller never sees two of the flood's calls at once unless it holds back."""

    async def story():
        controller, calls = Controller(), []
        for user in [*["flooder"] * 1000, "ada"]:
            controller.common_line.put_nowait(user)
        while not controller.common_line.empty():
            calls.append(controller.call(controller.common_line.get_nowait()))
            await asyncio.sleep(0)
            controller.common_line.task_done()
        await asyncio.gather(*calls)
        return controller.served

    assert asyncio.run(story()).index("ada") == turns.ROUND


def test_costly_listings_wait_for_their_users_time_and_anothers_do_not(monkeypatch):
    # So small a share that, however slow this machine is, one listing uses it up for the whole test.
    monkeypatch.setattr(turns, "_LISTING_SHARE", 1e-6)

    async def story():
        controller = Controller()
        flood = [controller.call("flooder", "ListJobs", cpu_seconds=0.002) for _ in range(50)]
        await controller.call("ada", "ListJobs")
        await controller.call("flooder")
        for call in flood:
            call.cancel()
        return controller.served

    assert asyncio.run(story()) == ["flooder", "ada", "flooder"]


def test_a_listing_that_is_given_up_frees_its_place():
    async def story():
        controller, never = Controller(), asyncio.Event()
        stalled = [controller.call("ada", "ListJobs", until=never) for _ in range(turns.LISTINGS_AT_ONCE)]
        further = controller.call("ada", "ListJobs")
        await controller.call("bob", "ListJobs")
        assert not further.done()
        stalled[0].cancel()
        await further

    asyncio.run(story())


@pytest.mark.parametrize(("most", "size"), [(3, 0), (100, turns.MAX_BYTES_PER_USER // 3)])
def test_past_the_limit_a_user_is_refused_at_once_until_calls_end(most, size):
    async def story():
        controller, ended = Controller(requests_per_user=most), asyncio.Event()
        held = [controller.call("flooder", "AwaitJob", size, ended) for _ in range(3)]
        with pytest.raises(StokerError, match="the limit"):
            await controller.call("flooder", size=size)
        await controller.call("ada", size=size)
        ended.set()
        await asyncio.gather(*held)
        await controller.call("flooder", size=size)

    asyncio.run(story())
