"""The invariants. They are judged by what reached the disk and what really ran, not by the controller's own books."""

from collections import Counter, defaultdict
from fractions import Fraction

from stoker.exits import shell_status
from stoker.gpu_faults import standing_faults
from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, LAUNCH_FAILURE, has_ended, node_names
from stoker_agent.core.state import JobKey, StepKey
from stoker_protos.job_pb2 import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_FAIL,
    PENDING,
    RUNNING,
    SUSPENDED,
    TIMEOUT,
    Exit,
    Job,
    Share,
    State,
)
from stoker_scheduler.core import events, listing
from stoker_scheduler.core.cluster import is_over
from tests.simulation.clock import Violation

# The most that may run at once in the QOS "capped".
CAPPED_JOBS = 1
_FIELDS = Job.DESCRIPTOR.fields_by_name
_UNNOTICED_JUMP_SECONDS = 2


class Referee:
    def __init__(self, world):
        # The disk's record of each attempt, and of each job's latest.
        self.attempts, self.latest = {}, {}
        # Nodes that have had a fault which may cost a job.
        self.harmed = set()
        self._world = world
        self._machines = {machine.name: machine for machine in world.machines}
        self._stored = {}
        self._steps = set()
        self._requests = {}
        self._tasks = {}
        self._requeues_asked = set()
        self._started = set()
        self._exits = {}
        self._faulty_gpus = {}
        self._has_limits = False
        self._cancelled = set()
        # By the true time, whatever any host's clock says.
        self._started_at = {}

    def add_machine(self, machine):
        self._machines[machine.name] = machine

    def on_requeue_asked(self, job_id):
        self._requeues_asked.add(job_id)

    def on_commit(self, changes):
        arrays, capped_before = set(), self._capped_jobs()
        if self._world.cloud:
            self._world.cloud.on_commit(changes, self.latest.values())
        for name, node in changes.nodes.items():
            self._faulty_gpus[name] = set(standing_faults(node)) if node else set()
        for key in sorted(changes.jobs):
            self._stored[key] = changes.jobs[key].SerializeToString()
            job = Job.FromString(self._stored[key])
            self._world.clock.note("controller", "commits", job)
            self._check_transition(self.attempts.get(key), job)
            self.attempts[key] = job
            if job.attempt >= self.latest.get(job.id, job).attempt:
                self.latest[job.id] = job
            self._check_unique(job.request_id, job.id)
            arrays.add(job.array.job_id)
        for key, step in changes.steps.items():
            self._steps.add(key)
            self._check_unique(step.request_id, key)
            self._check_step(step)
        for array_id in arrays - {0}:
            self._check_array(array_id)
        if changes.jobs:
            self._check_allocations()
        # Some may have started before there was a limit.
        if self._has_limits and len(capped := self._capped_jobs()) > CAPPED_JOBS:
            _require(capped <= capped_before, "a QOS is over its limit")
        self._has_limits |= changes.accounts is not None

    def on_reply(self, event, reply):
        if isinstance(reply, events.Accepted | events.StepPlaced):
            request_id = event.submission.request_id
            _require(request_id in self._requests, f"{request_id} was acknowledged, and is not on disk")
        if isinstance(reply, events.Accepted):
            _require(self._requests[request_id] == reply.job.id, f"{request_id} was answered with another's job")
        if isinstance(event, events.JobsControlled) and event.control.HasField("cancel") and not reply.failures:
            self._cancelled |= {job.job_id for job in event.control.jobs if not (job.tasks or job.HasField("step_id"))}

    def on_start(self, node, run, keeper):
        key, running = StepKey.parse(run.key), keeper.running.values()
        # Without those that have ended but for a process that will not die.
        active = [each for each in running if not keeper.statuses[each.key].outcome]
        self._world.clock.note(node, "starts", run.key)
        _require((*key.job, key.step_id) in self._steps, f"step {key} started, and is not on disk")
        _require((node, key) not in self._started, f"step {key} started twice on {node}")
        self._started.add((node, key))
        if key.step_id != BATCH_STEP and not run.step.spec.overlap:
            rivals = (each.step for each in active if each.step.attempt == run.step.attempt)
            steps = [run.step, *(step for step in rivals if step.id != BATCH_STEP and not step.spec.overlap)]
            # A job's steps may share its memory and its shards.
            shares = (share for step in steps for share in step.layout if share.node == node)
            self._check_room(node, [Share(cpus=s.cpus, gpus=[g for g in s.gpus if not g.held_shards]) for s in shares])
        jobs = {(each.job.id, each.job.attempt): each.job for each in (run, *running)}
        self._check_room(node, [share for job in jobs.values() for share in job.allocation if share.node == node])

    def on_exit(self, node, key, code, signal):
        self._world.clock.note(node, "ends", str(key), f"{code}:{signal}")
        self._exits.setdefault((node, key), Exit(code=code, signal=signal))

    def on_clean(self, machine, key):
        left = [step for step in machine.keeper.running if StepKey.parse(step).job == key]
        _require(not left, f"{machine.name} cleans up after job {key} while {left} still run")

    def on_discard(self, node, key):
        _require(not self.attempts[key].retained_until, f"{node} removed job {key}, which is retained")

    def check_memory(self, cluster):
        """Between batches the controller holds every job that is not over, just as it is on disk."""
        live = {job.id for job in self.latest.values() if not is_over(job)}
        _require(live == cluster.jobs.keys(), f"jobs {live ^ cluster.jobs.keys()} are lost, from disk or from memory")
        for job in (*cluster.jobs.values(), *cluster.retained.values()):
            key = job.id, job.attempt
            if job.SerializeToString() != self._stored.get(key):
                held, stored = _durable(job), _durable(self.attempts.get(key, Job()))
                if held != stored:
                    unsaved = [name for name in _FIELDS if getattr(held, name) != getattr(stored, name)]
                    raise Violation(f"job {job.id} is not as on disk, in {unsaved}")

    def check_progress(self, cluster):
        """A job that waits only for nodes does not wait while all of them are idle."""
        if any(pool.gathered for pool in cluster.pools.values()):
            return
        if cluster.queue.lines and not cluster.reservations and all(map(_is_idle, cluster.nodes.values())):
            for job in cluster.jobs.values():
                reason = listing.explained(cluster, job).reason
                _require(reason not in ("Resources", "Priority"), f"job {job.id} waits on an idle cluster")

    def check_end(self, store):
        for key, record in self._stored.items():
            _require(store.attempt(*key) == Job.FromString(record), f"the store has lost job {key}")

    def _capped_jobs(self):
        jobs = self.latest.values() if self._has_limits else ()
        return {
            (job.id, job.attempt) for job in jobs if job.state in (RUNNING, SUSPENDED) and job.request.qos == "capped"
        }

    def _check_unique(self, request_id, made):
        if request_id:
            first = self._requests.setdefault(request_id, made)
            _require(first == made, f"{request_id} was duplicated: it made {first} and {made}")

    def _check_transition(self, before, job):
        if before is None and job.attempt:
            self._check_requeue(job)
        if before is not None and before.allocation:
            _require(before.allocation == job.allocation, f"job {job.id} was placed twice in one attempt")
        else:
            self._check_start(job)
        if before is None or not has_ended(before):
            if has_ended(job):
                self._check_verdict(job)
        elif (before.state, before.exit) != (job.state, job.exit):
            # Until it has left its nodes a job shows as COMPLETING, and two things can still change how it ends.
            cancels_requeue = job.state == CANCELLED and (before.will_requeue or self._was_asked_to_requeue(job))
            died_of_its_gpu = before.state == FAILED and job.HasField("gpu_fault")
            _require(
                before.completing_nodes and (cancels_requeue or died_of_its_gpu),
                f"the end state of job {job.id} changed from {State.Name(before.state)} to {State.Name(job.state)}",
            )

    def _check_start(self, job):
        if not job.allocation:
            return
        self._started_at[job.id, job.attempt] = self._world.now
        was_cancelled = not self._cancelled.isdisjoint((job.id, job.array.job_id))
        _require(not was_cancelled or self._was_asked_to_requeue(job), f"job {job.id} started after it was cancelled")
        kind, _, other = job.request.dependency.partition(":")
        if kind == "afterok":
            earlier = (each for each in self.attempts.values() if int(other) in (each.id, each.array.job_id))
            _require(any(each.state == COMPLETED for each in earlier), f"job {job.id} did not wait for job {other}")
        for share in job.allocation:
            faulty = self._faulty_gpus[share.node] & {gpu.uuid for gpu in share.gpus}
            _require(not faulty, f"job {job.id} was given {faulty}, which is out of service")

    def _check_requeue(self, job):
        # An array's task that is split off a requeued record has no earlier attempt of its own.
        if last := self.attempts.get((job.id, job.attempt - 1)):
            _require(is_over(last), f"job {job.id} began an attempt before the last was over")
            _require(last.will_requeue or self._was_asked_to_requeue(job), f"nothing requeued job {job.id}")

    def _was_asked_to_requeue(self, job):
        return not self._requeues_asked.isdisjoint((job.id, job.array.job_id))

    def _check_verdict(self, job):
        nodes, world = node_names(job), self._world
        if job.state == NODE_FAIL:
            timeout = world.config.controller.node_timeout_seconds
            excuses = (node in self.harmed or world.controller.silent_for(node) > timeout - 1 for node in nodes)
            _require(any(excuses), f"job {job.id} was given up on healthy nodes: {job.explanation}")
        if job.state == TIMEOUT:
            seconds = world.now - self._started_at[job.id, job.attempt] + job.request.checkpoint.seconds
            _require(seconds > 60 * job.time_limit_minutes - _UNNOTICED_JUMP_SECONDS, f"job {job.id} timed out early")
        by_itself = job.state == COMPLETED or (job.state == FAILED and job.reason not in (LAUNCH_FAILURE, "Hung"))
        if job.kind == Job.BATCH and by_itself:
            truth = self._exits.get((nodes[0], StepKey(JobKey(job.id, job.attempt), BATCH_STEP)))
            _require(job.exit == truth, f"job {job.id} ended with {job.exit}, and its script with {truth}")
            _require((job.state == COMPLETED) != bool(shell_status(truth)), f"job {job.id} has the wrong state")

    def _check_step(self, step):
        if step.state == COMPLETED:
            key = StepKey(JobKey.of(step.attempt), step.id)
            truths = [self._exits.get((share.node, key)) for share in step.layout]
            _require(all(truth == Exit() for truth in truths), f"step {key} is COMPLETED, and ended with {truths}")

    def _check_array(self, array_id):
        records = [job for job in self.latest.values() if job.array.job_id == array_id]
        tasks = sorted(task for job in records for task in IndexSet.parse(job.array.tasks or str(job.array.task_id)))
        _require(self._tasks.setdefault(array_id, tasks) == tasks, f"array {array_id} has lost or duplicated a task")
        started = sum(job.state != PENDING and not is_over(job) for job in records)
        _require(started <= (records[0].array.throttle or started), f"array {array_id} is over its throttle")

    def _check_allocations(self):
        held, kept, licenses = defaultdict(list), defaultdict(list), Counter()
        for job in self.latest.values():
            for share in job.allocation:
                if not has_ended(job) or share.node in job.completing_nodes:
                    held[share.node].append(share)
                elif job.retained_until and job.gpus_kept_until:
                    kept[share.node] += share.gpus
            if job.request.licenses and job.allocation and not is_over(job):
                licenses[job.request.licenses] += 1
        for node, shares in held.items():
            self._check_room(node, shares, kept[node])
        _require(licenses <= Counter(self._world.config.licenses), "the licenses are oversubscribed")

    def _check_room(self, node, shares, kept_gpus=()):
        if len(shares) + len(kept_gpus) < 2:
            return
        cpus = [cpu for share in shares for cpu in share.cpus]
        parts = Counter()
        for gpu in (*kept_gpus, *(gpu for share in shares for gpu in share.gpus)):
            parts[gpu.uuid] += Fraction(gpu.held_shards, gpu.shards) if gpu.held_shards else 1
        memory_fits = sum(share.memory_mb for share in shares) <= self._machines[node].inventory.memory_mb
        if not (len(set(cpus)) == len(cpus) and max(parts.values(), default=0) <= 1 and memory_fits):
            raise Violation(f"{node} is oversubscribed by {shares}")


def _is_idle(node):
    return node.in_service and not (node.shares or node.kept or node.stale or standing_faults(node.record))


def _require(condition, breach):
    if not condition:
        raise Violation(breach)


def _durable(job):
    """Without what a restarted controller works out, or is told, again."""
    copy = Job.FromString(job.SerializeToString())
    del copy.pulls[:]
    if job.state == PENDING:
        copy.reason, copy.explanation, copy.expected_start = "", "", 0
        for condition in copy.dependencies:
            condition.failed = False
    return copy
