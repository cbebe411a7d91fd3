"""Who sees how much of a run.

Its owner and admins see all. Filing it under an experiment of a workspace shows its flags, metrics and packages to
that workspace's members, but not its code, its setup or its results.
"""

from dataclasses import dataclass

from stoker.accounts import Tree
from stoker.runs.names import workspace_named
from stoker_protos.job_pb2 import JobRequest
from stoker_protos.runs_pb2 import Run
from stoker_scheduler.core import listing
from stoker_scheduler.core.events import Caller


@dataclass(frozen=True)
class Viewer:
    caller: Caller
    workspaces: frozenset[str]

    @classmethod
    def of(cls, caller: Caller, accounts: Tree, *, in_all: bool = False) -> "Viewer":
        own = {workspace_named(name) for name, user in accounts.associations if in_all or user == caller.user.name}
        return cls(caller, frozenset(own - {""}))

    def withhold_from(self, run: Run) -> None:
        """For a run that the viewer may see."""
        if self.caller.may_touch(run.job):
            return
        shared = JobRequest(flags=run.job.request.flags)
        for name in ("trial", "sweep"):
            if run.job.request.HasField(name):
                getattr(shared, name).CopyFrom(getattr(run.job.request, name))
        run.job.CopyFrom(listing.page_for(self.caller, [run.job]).jobs[0])
        run.job.request.MergeFrom(shared)
        del run.results[:]
