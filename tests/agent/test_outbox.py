"""Each batch costs the controller a commit, so they are counted."""

import asyncio

from stoker_agent.outbox import Outbox
from stoker_protos.node_pb2 import Report

READY, ENDED = Report(job_ready={}), Report(step_ended={})


def test_reports_gather_while_a_batch_is_unanswered_and_behind_one_that_can_wait():
    async def story():
        outbox, sizes = Outbox(), []

        async def send():
            while True:
                sizes.append(len((await outbox.next_batch(600)).reports))

        async def after(act, *arguments, **options):
            act(*arguments, **options)
            for _ in range(5):
                await asyncio.sleep(0)
            return sizes

        sender = asyncio.create_task(send())
        assert await after(outbox.add, READY, can_wait=True) == []
        assert await after(outbox.add, ENDED) == [2]
        for _ in range(3):
            assert await after(outbox.add, ENDED) == [2]
        assert await after(outbox.acknowledge, 1) == [2, 3]
        assert await after(outbox.acknowledge, 2) == [2, 3]
        sender.cancel()
        await asyncio.wait([sender])

        outbox.add(READY, can_wait=True)
        assert list((await outbox.next_batch(600)).reports) == [READY]

    asyncio.run(story())
