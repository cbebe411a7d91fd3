"""The controller's calls, made to outlast its restarts."""

import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

import grpc

from stoker.channels import CREDENTIAL_EXPIRED, error_of
from stoker.client.connections import Admitter, Connections, Metadata
from stoker.client.patience import Outage, patience_of
from stoker.errors import StokerError, Unavailable
from stoker.layout import Layout
from stoker.leadership import NOT_LEADING, Controller, Deposed
from stoker_protos import access_pb2 as access
from stoker_protos import controller_pb2 as pb
from stoker_protos import pools_pb2 as pools
from stoker_protos import runs_pb2 as runs
from stoker_protos import sharing_pb2 as sharing
from stoker_protos.artifacts_pb2_grpc import ArtifactsStub
from stoker_protos.cluster_pb2 import Reservation
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.job_pb2 import Job
from stoker_protos.tasks_pb2_grpc import TasksStub
from stoker_protos.why_pb2 import Explanation

Reply = TypeVar("Reply")
Send = Callable[[ControllerStub, Metadata], Awaitable[Reply]]

# Doing these twice leaves a job as doing them once does.
_REPEATABLE_ACTIONS = frozenset({"cancel", "hold", "finish", "end_retention", "retain"})
# A controller that stops in good order cancels the calls that it holds.
_AWAY = frozenset({grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED})
# A call that the controller held for this long found it well.
_WELL_AFTER_SECONDS = 1
_UNANSWERED = "the controller went away before it answered: see whether the change was made"


@dataclass(frozen=True)
class Cluster:
    """One method for each call of the Controller service. A refusal raises a `StokerError`.

    A controller or door that is away is waited for, for `patience` seconds. A call that was cut off
    is sent again only if that is safe.
    """

    _connections: Connections
    patience: float
    # Told just before a call that must not be made twice.
    _on_unrepeatable: Callable[[], None] = lambda: None

    @classmethod
    @asynccontextmanager
    async def at(
        cls, layout: Layout, patience: float | None = None, admit: Admitter | None = None
    ) -> AsyncIterator["Cluster"]:
        """Nothing is contacted until the first call. Patience is that of this process's environment by default."""
        connections = Connections(layout, admit)
        try:
            yield cls(connections, patience_of(os.environ) if patience is None else patience)
        finally:
            await connections.close()

    def patient(self, seconds: float = math.inf) -> "Cluster":
        """The same cluster, waited for this long. Even for ever ends when `stoker down` has removed the cluster."""
        return replace(self, patience=seconds)

    def for_caller(self, patience: float, on_unrepeatable: Callable[[], None]) -> "Cluster":
        """The same cluster for one of a command server's callers, who may run their command again."""
        return Cluster(self._connections, patience, on_unrepeatable)

    def tasks(self, route: pb.Route) -> TasksStub:
        """A node's Tasks service. Its calls raise gRPC's own errors and are not retried."""
        return self._connections.tasks(route)

    async def call_artifacts(self, send: Callable[[ArtifactsStub, Metadata], Awaitable[Reply]]) -> Reply:
        """Any call of the artifact store's, all of which are safe to repeat."""
        return await self._call(lambda _, metadata: send(self._connections.artifacts(), metadata))

    async def controllers(self) -> list[Controller]:
        """What each says of itself, if there are two."""
        return await self._connections.survey()

    async def submit(self, submission: pb.Submission) -> pb.Submitted:
        sent = 0

        async def send(stub: ControllerStub, metadata: Metadata) -> pb.Submitted:
            nonlocal sent
            sent += 1
            try:
                return await stub.Submit(submission, metadata=metadata)
            except grpc.aio.AioRpcError as failure:
                sent -= _was_turned_away(failure)
                raise

        try:
            return await self._call(send)
        except Unavailable as cause:
            if sent and (str(cause).startswith(NOT_LEADING) or await self._connections.controller_has_gone()):
                raise Unavailable(f"{cause}. It may have taken the job: look in squeue before trying again") from None
            raise

    async def submit_many(self, submissions: Iterable[pb.Submission]) -> Sequence[pb.Receipt]:
        """A refusal of one is in its receipt. Each needs a request id, since the call may be made twice."""
        request = pb.Submissions(submissions=submissions)
        return (await self._call(lambda stub, metadata: stub.SubmitMany(request, metadata=metadata))).receipts

    async def list_jobs(self, query: pb.JobQuery) -> pb.JobPage:
        merged, *rest = await self.list_job_pages(query) or [pb.JobPage()]
        for page in rest:
            merged.MergeFrom(page)
        return merged

    async def list_job_pages(self, query: pb.JobQuery) -> list[pb.JobPage]:
        """As they come, which spares a long list a copy."""

        async def gather(stub: ControllerStub, metadata: Metadata) -> list[pb.JobPage]:
            return [page async for page in stub.ListJobs(query, metadata=metadata)]

        return await self._call(gather)

    async def await_job(self, job_id: int, until: pb.JobWait.Until.ValueType) -> Job:
        wait = pb.JobWait(job_id=job_id, until=until)
        return await self.patient()._call(lambda stub, metadata: stub.AwaitJob(wait, metadata=metadata), may_wait=True)

    async def control_jobs(self, control: pb.JobControl) -> pb.JobControlOutcome:
        repeatable = control.WhichOneof("action") in _REPEATABLE_ACTIONS
        return await self._call(lambda stub, metadata: stub.ControlJobs(control, metadata=metadata), repeatable)

    async def get_script(self, job: pb.JobSelector) -> pb.Script:
        return await self._call(lambda stub, metadata: stub.GetScript(job, metadata=metadata))

    async def get_events(self, job: pb.JobSelector) -> pb.EventLog:
        return await self._call(lambda stub, metadata: stub.GetEvents(job, metadata=metadata))

    async def explain(self, job: pb.JobSelector) -> Explanation:
        return await self._call(lambda stub, metadata: stub.Explain(job, metadata=metadata))

    async def start_step(self, submission: pb.StepSubmission) -> pb.StepStarted:
        return await self._call(lambda stub, metadata: stub.StartStep(submission, metadata=metadata), may_wait=True)

    async def access_job(self, request: pb.AccessRequest) -> pb.Access:
        return await self._call(lambda stub, metadata: stub.AccessJob(request, metadata=metadata))

    async def report_run(self, report: runs.RunReport) -> runs.RunReported:
        return await self._call(lambda stub, metadata: stub.ReportRun(report, metadata=metadata))

    async def list_runs(self, query: runs.RunQuery) -> runs.RunPage:
        async def gather(stub: ControllerStub, metadata: Metadata) -> runs.RunPage:
            merged = runs.RunPage()
            async for page in stub.ListRuns(query, metadata=metadata):
                merged.MergeFrom(page)
            return merged

        return await self._call(gather)

    async def list_experiments(self) -> runs.Experiments:
        return await self._call(lambda stub, metadata: stub.ListExperiments(runs.ExperimentQuery(), metadata=metadata))

    async def change_experiment(self, change: runs.ExperimentChange) -> pb.Done:
        return await self._call_once(lambda stub, metadata: stub.ChangeExperiment(change, metadata=metadata))

    async def list_machines(self) -> runs.MachineTypes:
        return await self._call(lambda stub, metadata: stub.ListMachines(runs.MachineQuery(), metadata=metadata))

    async def describe_cluster(self, *, brief: bool = False, with_retained: bool = False) -> pb.ClusterView:
        query = pb.ClusterQuery(brief=brief, with_retained=with_retained)
        return await self._call(lambda stub, metadata: stub.DescribeCluster(query, metadata=metadata))

    async def update_nodes(self, update: pb.NodeUpdate) -> pb.Done:
        return await self._call_once(lambda stub, metadata: stub.UpdateNodes(update, metadata=metadata))

    async def update_partition(self, update: pb.PartitionUpdate) -> pb.Done:
        return await self._call_once(lambda stub, metadata: stub.UpdatePartition(update, metadata=metadata))

    async def save_reservation(self, update: pb.ReservationUpdate) -> Reservation:
        return await self._call_once(lambda stub, metadata: stub.SaveReservation(update, metadata=metadata))

    async def delete_reservation(self, name: pb.ReservationName) -> pb.Done:
        return await self._call_once(lambda stub, metadata: stub.DeleteReservation(name, metadata=metadata))

    async def list_pools(self, name: str = "") -> pools.NodePools:
        return await self._call(lambda stub, metadata: stub.ListPools(pools.PoolQuery(name=name), metadata=metadata))

    async def change_pool(self, change: pools.PoolChange) -> pb.Done:
        return await self._call_once(lambda stub, metadata: stub.ChangePool(change, metadata=metadata))

    async def list_users(self) -> access.Members:
        return await self._call(lambda stub, metadata: stub.ListUsers(access.MemberQuery(), metadata=metadata))

    async def add_users(self, addition: access.MemberAddition) -> pb.Done:
        return await self._call(lambda stub, metadata: stub.AddUsers(addition, metadata=metadata))

    async def remove_users(self, removal: access.MemberRemoval) -> access.MembersRemoved:
        return await self._call(lambda stub, metadata: stub.RemoveUsers(removal, metadata=metadata))

    async def create_token(self, request: access.TokenRequest) -> access.TokenIssued:
        return await self._call_once(lambda stub, metadata: stub.CreateToken(request, metadata=metadata))

    async def list_tokens(self, query: access.TokenQuery) -> access.Tokens:
        return await self._call(lambda stub, metadata: stub.ListTokens(query, metadata=metadata))

    async def revoke_tokens(self, revocation: access.TokenRevocation) -> pb.Done:
        return await self._call(lambda stub, metadata: stub.RevokeTokens(revocation, metadata=metadata))

    async def sign_in(self, link: access.Login) -> access.TokenIssued:
        return await self._call_once(lambda stub, metadata: stub.SignIn(link, metadata=metadata))

    async def read_audit(self, query: access.AuditQuery) -> list[access.AuditEntry]:
        async def gather(stub: ControllerStub, metadata: Metadata) -> list[access.AuditEntry]:
            return [entry async for page in stub.ReadAudit(query, metadata=metadata) for entry in page.entries]

        return await self._call(gather)

    async def invite(self, request: pb.InvitationRequest) -> pb.Invited:
        return await self._call(lambda stub, metadata: stub.Invite(request, metadata=metadata))

    async def revoke_nodes(self, revocation: pb.NodeRevocation) -> pb.NodesRevoked:
        return await self._call_once(lambda stub, metadata: stub.RevokeNodes(revocation, metadata=metadata))

    async def reconfigure(self) -> pb.Reconfigured:
        return await self._call(lambda stub, metadata: stub.Reconfigure(pb.Reconfiguration(), metadata=metadata))

    async def get_accounts(self) -> sharing.Accounts:
        return await self._call(lambda stub, metadata: stub.GetAccounts(sharing.AccountsQuery(), metadata=metadata))

    async def change_accounts(self, change: sharing.AccountsChange) -> sharing.AccountsChangeOutcome:
        return await self._call_once(lambda stub, metadata: stub.ChangeAccounts(change, metadata=metadata))

    async def get_standings(self) -> list[sharing.Standing]:
        async def gather(stub: ControllerStub, metadata: Metadata) -> list[sharing.Standing]:
            pages = stub.GetStandings(sharing.AccountsQuery(), metadata=metadata)
            return [standing async for page in pages for standing in page.standings]

        return await self._call(gather)

    async def report_usage(self, query: sharing.UsageQuery) -> sharing.UsageReport:
        async def gather(stub: ControllerStub, metadata: Metadata) -> sharing.UsageReport:
            merged = sharing.UsageReport()
            async for page in stub.ReportUsage(query, metadata=metadata):
                merged.MergeFrom(page)
            return merged

        return await self._call(gather)

    async def _call_once(self, send: Send[Reply]) -> Reply:
        return await self._call(send, repeatable=False)

    async def _call(self, send: Send[Reply], repeatable: bool = True, *, may_wait: bool = False) -> Reply:
        outage = Outage(self.patience)
        renewed = False
        while True:
            stub, metadata = await self._reach(outage)
            if not repeatable:
                self._on_unrepeatable()
            sent_at = time.monotonic()
            try:
                async with self._connections.while_it_leads(), nullcontext() if may_wait else self._connections.turns:
                    return await send(stub, metadata)
            except Deposed:
                if not repeatable:
                    raise Unavailable(_UNANSWERED) from None
                outage.end()
            except grpc.aio.AioRpcError as failure:
                # When the controller's clock is set, new credentials are too old until the door has heard of it.
                is_stale = (failure.details() or "").startswith(CREDENTIAL_EXPIRED)
                if failure.code() == grpc.StatusCode.UNAUTHENTICATED and (is_stale or not renewed):
                    if renewed:
                        await outage.endure(error_of(failure))
                    self._connections.doubt_admission()
                    renewed = True
                    continue
                if failure.code() not in _AWAY:
                    raise error_of(failure) from None
                if _was_turned_away(failure):
                    # The door may have learnt of a second controller since.
                    self._connections.doubt_admission()
                    await outage.endure(error_of(failure))
                    continue
                if time.monotonic() - sent_at > _WELL_AFTER_SECONDS:
                    outage.end()
                cause = await self._explain(failure, repeatable)
                if not repeatable:
                    raise cause from None
                await outage.endure(cause)

    async def _explain(self, failure: grpc.aio.AioRpcError, repeatable: bool) -> StokerError:
        if not await self._connections.controller_has_gone():
            # Its own words, as when its disk is full.
            return error_of(failure)
        if repeatable:
            return self._connections.controller_away()
        return Unavailable(_UNANSWERED)

    async def _reach(self, outage: Outage) -> tuple[ControllerStub, Metadata]:
        while True:
            try:
                return await self._connections.controller()
            except Unavailable as cause:
                await outage.endure(cause)


def _was_turned_away(failure: grpc.aio.AioRpcError) -> bool:
    """By a controller that does not lead, and so has done nothing."""
    return (failure.details() or "").startswith(NOT_LEADING)
