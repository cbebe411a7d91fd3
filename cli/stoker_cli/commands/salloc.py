"""salloc: hold resources while a command runs on the caller's machine."""

import os
import pwd
import time
from signal import SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2

from stoker import hostlist
from stoker.environment import job_variables, without_scheduler_variables
from stoker.errors import StokerError
from stoker.jobs import node_names
from stoker.options.job import JobOptions, parse_salloc
from stoker.text import decode, defused
from stoker.volumes import writes_to_store
from stoker_cli import allocation, submission
from stoker_cli.background import in_background
from stoker_cli.invocation import STDERR, Invocation
from stoker_cli.progress import Progress
from stoker_cli.uploads import await_uploads
from stoker_protos.controller_pb2 import JobControl, JobSelector, JobWait
from stoker_protos.job_pb2 import TIMEOUT, Exit, Job

# Whoever has waited this long has turned to something else.
BELL_AFTER_SECONDS = 10

_CAUGHT = (SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2)
# Slurm takes these for the user's own doing, and no failure of the command.
_DELIBERATE = (SIGHUP, SIGINT, SIGQUIT, SIGKILL)


class _HungUp(Exception):
    """The terminal has gone, and the allocation goes with it whether or not the command does."""


async def run(call: Invocation) -> int:
    if call.caller.resume_token:
        call.cluster = call.cluster.patient()
    with submission.chosen_exit_status(call.caller.environ):
        options, command = parse_salloc(call.caller.arguments, call.caller.environ, time.time())
        if options.no_shell and command:
            raise StokerError("--no-shell runs nothing; leave out either it or the command")
        return await _Salloc(call, options, command).run()


class _Salloc:
    def __init__(self, call: Invocation, options: JobOptions, command: list[str]) -> None:
        self._call = call
        self._options = options
        self._progress = Progress(call)
        self._name = "no-shell" if options.no_shell else "interactive"
        self._command = command or [call.caller.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"]

    async def run(self) -> int:
        call, options = self._call, self._options
        await submission.complete_request(call, options)
        await self._progress.reach("remarks", map(self._progress.note, submission.remarks(options)))
        inherited = await submission.inheritance(call, options, [], options.step_variables)
        command = "" if options.no_shell else self._command[0]
        message = submission.new_submission(call.caller, options, Job.ALLOCATION, inherited, self._name, command)
        await call.catch(_CAUGHT)
        async with allocation.own_job(call, message, "Job submit/allocate failed") as submitted:
            job = await allocation.await_start(call, self._progress, options, submitted)
            await self._announce_grant(job)
            if options.no_shell:
                return 0
            exit = await self._run_command(job)
            await self._relinquish(job, exit)
        is_lost = writes_to_store(job) and exit.signal != SIGHUP and not await await_uploads(call, job.id)
        return exit.code or int(is_lost or exit.signal not in (0, *_DELIBERATE))

    async def _announce_grant(self, job: Job) -> None:
        options = self._options
        lines = [f"Granted job allocation {job.id}", f"Nodes {hostlist.fold(node_names(job))} are ready for job"]
        pieces = [] if options.quiet else [self._progress.note(line) for line in lines]
        waited_long = job.started_at - job.submitted_at > BELL_AFTER_SECONDS
        if STDERR in self._call.caller.terminals and (waited_long if options.bell is None else options.bell):
            pieces.append((STDERR, b"\a"))
        await self._progress.reach(allocation.GRANTED, pieces)

    async def _run_command(self, job: Job) -> Exit:
        call = self._call
        cluster_name = (await call.cluster.describe_cluster(brief=True)).name
        own = submission.handed_on(call.caller.environ, self._options)
        environ = without_scheduler_variables(own) | job_variables(job, cluster_name)
        directory = call.caller.directory if call.caller.remote_home else decode(job.request.directory)
        try:
            await call.spawn(self._command, environ | self._options.step_variables, directory)
        except OSError as failure:
            where = f"in {directory}"
            await call.error(defused(f'Unable to find command "{self._command[0]}" {where}: {failure.strerror}'))
            return Exit(code=1)
        try:
            async with in_background(self._relay_signals(), self._watch_for_revocation(job)):
                return await call.wait_child()
        except _HungUp:
            return Exit(signal=SIGHUP)

    async def _relay_signals(self) -> None:
        """The command shares the terminal, so it has had the keyboard's signals already."""
        while True:
            number = await self._call.next_signal()
            if number in (SIGTERM, SIGHUP):
                await self._call.signal_child(number)
            if number == SIGHUP:
                raise _HungUp

    async def _watch_for_revocation(self, job: Job) -> None:
        ended = await self._call.cluster.await_job(job.id, JobWait.ENDED)
        if self._progress.has_reached("over"):
            return
        if ended.state == TIMEOUT:
            message = f"Job {job.id} has exceeded its time limit and its allocation has been revoked."
        else:
            message = f"Job allocation {job.id} has been revoked."
        await self._progress.announce("over", message)
        if self._options.kill_signal:
            await self._call.signal_child(self._options.kill_signal)

    async def _relinquish(self, job: Job, exit: Exit) -> None:
        notes = [] if self._options.quiet else [self._progress.note(f"Relinquishing job allocation {job.id}")]
        await self._progress.reach("over", notes)
        control = JobControl(jobs=[JobSelector(job_id=job.id)], finish=JobControl.Finish(exit=exit))
        await allocation.unless_signalled(self._call, self._call.cluster.control_jobs(control))
