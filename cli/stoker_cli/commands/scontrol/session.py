"""What each of scontrol's commands is given, and the reading of its words."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from stoker.errors import StokerError
from stoker.options.scontrol import Settings
from stoker.spelling import nearest, quoted
from stoker_cli import listing
from stoker_cli.format.display import Display
from stoker_cli.invocation import Invocation
from stoker_protos.controller_pb2 import ClusterView

Meaning = TypeVar("Meaning")


@dataclass(frozen=True)
class Session:
    call: Invocation
    settings: Settings

    async def survey(self, *, brief: bool = False) -> tuple[ClusterView, Display]:
        cluster = await listing.describe_cluster(self.call, self.settings.clusters, brief=brief)
        return cluster, Display.of(self.call.caller.environ, cluster.name)

    async def notice(self, text: str) -> None:
        if not self.settings.quiet:
            await self.call.out(f"{text}\n")


# Takes the words after the command's own, and returns the exit status.
Handler = Callable[[Session, list[str]], Awaitable[int]]


def look_up(word: str, meanings: Mapping[str, Meaning], complaint: str) -> Meaning:
    """Case is ignored, and a word may be cut short while that leaves no doubt."""
    matches = sorted((name for name in meanings if word and name.lower().startswith(word.lower())), key=len)
    if matches:
        shortest = matches[0]
        rivals = [name for name in matches if not name.startswith(shortest) and meanings[name] != meanings[shortest]]
        if len(word) == len(shortest) or not rivals:
            return meanings[shortest]
        raise StokerError(f"{complaint}: {quoted(word)} could be {', '.join(sorted(matches))}")
    guess = nearest(word, meanings)
    advice = f"did you mean {guess}?" if guess else f"there are {', '.join(meanings)}"
    raise StokerError(f"{complaint}: {quoted(word)}; {advice}")


def expect(words: list[str], least: int, most: int | None, usage: str) -> None:
    if len(words) < least or (most is not None and len(words) > most):
        amount = "few" if len(words) < least else "many"
        raise StokerError(f"too {amount} arguments for keyword:{usage.split()[0]}; write: {usage}")


def unsupported(name: str, reason: str) -> Handler:
    async def refuse(session: Session, words: list[str]) -> int:
        raise StokerError(f"{name} is not supported: {reason}")

    return refuse
