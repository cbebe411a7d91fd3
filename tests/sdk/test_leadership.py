"""What a client makes of two controllers' words."""

import asyncio

from stoker.leadership import Leaders
from stoker_protos.leadership_pb2 import Stance


class Told(Leaders):
    async def _watch(self, address, authority):
        await asyncio.Event().wait()


def absence_after(*words):
    async def tell():
        async with Told("a:1,b:1", b"") as leaders:
            for host, stance in words:
                leaders._note(f"{host}:1", stance)
            return str(leaders.absence())

    return asyncio.run(tell())


def test_a_standby_that_loses_its_database_before_the_leader_does_is_not_taken_for_silent():
    lacking = Stance(lacks_database=True)
    absence = absence_after(("a", Stance(epoch=1)), ("b", lacking), ("a", lacking))
    assert "a waits for its database and b waits for its database" in absence


def test_a_former_leader_is_not_turned_to_when_its_successor_goes():
    assert "a does not answer" in absence_after(("a", Stance(epoch=1)), ("b", Stance(epoch=2)), ("b", None))
