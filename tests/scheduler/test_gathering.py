import asyncio
from collections import Counter

from stoker_scheduler.rpc.gathering import FEW, Gathering


def test_a_few_go_in_at_once_and_a_crowd_in_one_turn_of_the_loop():
    async def arrive_together(count):
        gathering, entered = Gathering(), Counter()
        turn = 0

        async def arrive():
            await gathering.wait_for_others()
            entered[turn] += 1

        arrivals = asyncio.gather(*(arrive() for _ in range(count)))
        while not arrivals.done():
            await asyncio.sleep(0)
            turn += 1
        return entered

    entered = asyncio.run(arrive_together(100))
    assert list(entered.values()) == [FEW, 100 - FEW] and min(entered) == 0
