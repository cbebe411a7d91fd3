"""The contract of a launch hook."""

from abc import ABC, abstractmethod

from stoker.errors import StokerError
from stoker_agent.core.state import JobRecord
from stoker_agent.keeper.protocol import Account
from stoker_agent.site import Site


class JobFault(StokerError):
    """Fails the job, even one that has ended, and is no reason to drain the node."""


class Hook(ABC):
    """Any method may run again after the agent was killed in it, and the last two also where `prepare` never ran.

    A `StokerError` or an `OSError` from the first two is the node's fault, and drains it;
    but a `JobFault` from either, or `NotPermitted` from `prepare`, fails the job alone.
    """

    def __init__(self, site: Site) -> None:
        self._site = site

    @abstractmethod
    async def prepare(self, record: JobRecord, account: Account) -> None: ...

    @abstractmethod
    async def release(self, record: JobRecord) -> None:
        """The job has ended. Its resources go to others once this returns."""

    @abstractmethod
    async def discard(self, record: JobRecord) -> None:
        """The controller knows that it has gone, and its retention is over."""
