"""scontrol: show and change jobs, nodes, partitions and reservations."""

import shlex

from stoker.errors import StokerError
from stoker.options import SLURM_VERSION
from stoker.options.scontrol import SCONTROL
from stoker_cli import listing
from stoker_cli.commands.scontrol import changes, jobs, show
from stoker_cli.commands.scontrol.session import Handler, Session, look_up, unsupported
from stoker_cli.invocation import STDIN, Invocation

_LEAVING = ("exit", "quit")
_UNSUPPORTED = {
    "abort shutdown": "stop the daemons with `stoker down`, or through systemd",
    "reboot cancel_reboot power": "drain the node, and resume it once it is back",
    "top": "change the order with `scontrol update JobId=ID Nice=N`",
    "notify": "send the job a signal with scancel",
    "listpids listjobs liststeps pidinfo": "see `squeue -w NODE` and `stoker shell JOB -- ps`",
    "setdebug setdebugflags schedloglevel": "the daemons have one level of logging",
    "takeover": "there is no backup controller",
    "token": "users are known by the node that they are on",
    "fsdampeningfactor": "there is no fair share",
    "errnumstr": "errors come as text, never as numbers",
    "cluster": "there is one cluster",
}


async def run(call: Invocation) -> int:
    settings, words = SCONTROL.parse(call.caller.arguments, call.caller.environ)
    session = Session(call, settings)
    if settings.clusters:
        await session.survey(brief=True)
    return await _perform(session, words) if words else await _converse(session)


async def _perform(session: Session, words: list[str]) -> int:
    return await look_up(words[0], _COMMANDS, "invalid keyword")(session, words[1:])


async def _converse(session: Session) -> int:
    """Perform each line of input. The exit status tells whether any failed."""
    call, status = session.call, 0
    lines, previous = listing.input_lines(call), ""
    while True:
        if STDIN in call.caller.terminals:
            await call.out("scontrol: ")
        line = (await anext(lines, "exit")).strip()
        if line.lower() in _LEAVING:
            return status
        previous = previous if line == "!!" else line
        try:
            if words := _split(previous):
                status |= await _perform(session, words)
        except StokerError as error:
            await call.error(str(error))
            status = 1


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=line.startswith("#"))
    except ValueError as error:
        raise StokerError(f"cannot read the line: {error}") from None


async def _help(session: Session, words: list[str]) -> int:
    await session.call.out(SCONTROL.help())
    return 0


async def _version(session: Session, words: list[str]) -> int:
    await session.call.out(f"slurm {SLURM_VERSION}\n")
    return 0


def _mode(**changes: bool) -> Handler:
    """A word that stands for an option, for the rest of the line and for the lines that follow."""

    async def switch(session: Session, words: list[str]) -> int:
        vars(session.settings).update(changes)
        return await _perform(session, words) if words else 0

    return switch


_COMMANDS: dict[str, Handler] = {
    "show": show.show,
    "update": changes.update,
    "create": changes.create,
    "delete": changes.delete,
    "reconfigure": changes.reconfigure,
    "hold": jobs.hold,
    "uhold": jobs.hold_as_user,
    "holdu": jobs.hold_as_user,
    "release": jobs.release,
    "requeue": jobs.requeue,
    "requeuehold": jobs.requeue_and_hold,
    "suspend": jobs.suspend,
    "resume": jobs.resume,
    "write": jobs.write,
    "wait_job": jobs.wait,
    "completing": show.completing,
    "ping": show.ping,
    "help": _help,
    "version": _version,
    "details": _mode(details=True),
    "oneliner": _mode(one_line=True),
    "quiet": _mode(quiet=True),
    "verbose": _mode(quiet=False),
    "all": _mode(),
    "hide": _mode(),
    **{name: unsupported(name, reason) for names, reason in _UNSUPPORTED.items() for name in names.split()},
}
