"""Calling a function as another user, beside others."""

import json
import os
from collections.abc import Callable, Iterable
from functools import partial

from stoker.errors import StokerError
from stoker_agent.keeper import processes
from stoker_agent.keeper.protocol import Account


class Child:
    def __init__(self, account: Account, function: Callable[[], int | None], keep: Iterable[int]) -> None:
        self._answer, writable = os.pipe()
        self._pid = processes.fork(partial(_call, account, function, writable), [writable, *keep])
        os.close(writable)

    def result(self) -> int:
        """Waits for it, and raises what it raised."""
        with open(self._answer, "rb") as pipe:
            answer = pipe.read()
        if os.waitpid(self._pid, 0)[1]:
            raise StokerError("the process that worked on it died")
        result: int | str = json.loads(answer)
        if isinstance(result, str):
            raise StokerError(result)
        return result


def _call(account: Account, function: Callable[[], int | None], answer: int) -> int:
    result: int | str
    try:
        processes.become(account)
        result = function() or 0
    except StokerError as error:
        result = str(error)
    except OSError as error:
        result = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    with open(answer, "w") as pipe:
        json.dump(result, pipe)
    return 0
