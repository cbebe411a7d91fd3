"""What the commands that ask and steer do alike."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from stoker import hostlist
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import decode
from stoker_cli import reading
from stoker_cli.format.display import Display
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Row, Table
from stoker_cli.invocation import STDIN, Invocation
from stoker_protos.controller_pb2 import ClusterView

MAX_INPUT_BYTES = 16 << 20


async def describe_cluster(call: Invocation, clusters: Sequence[str], *, brief: bool) -> ClusterView:
    """`clusters` is --clusters, which must not name another: its job ids would be taken for ours."""
    view = await call.cluster.describe_cluster(brief=brief)
    for name in clusters:
        if name.lower() not in ("all", view.name.lower()):
            raise StokerError(f"No cluster {quoted(name)} known; this one is called {view.name}")
    return view


def refuse_operands(operands: Sequence[str], advice: str) -> None:
    if operands:
        raise StokerError(f"Unrecognized option: {quoted(operands[0])}; {advice}")


async def choose_table(call: Invocation, catalogue: Catalogue[Row], letters: str, fields: str) -> Table[Row]:
    """From --Format if it is given, and otherwise from --format."""
    table, complaints = catalogue.by_names(fields) if fields else catalogue.by_letters(letters)
    for complaint in complaints:
        await call.error(complaint)
    return table


async def print_banner(call: Invocation, display: Display, *, dated: bool, named: bool) -> None:
    """What squeue and sinfo put above the header."""
    if dated or named:
        await call.out((display.date_line() if dated else "") + (f"CLUSTER: {display.cluster}\n" if named else ""))


async def print_pages(call: Invocation, pages: Iterable[str]) -> None:
    for page in pages:
        await call.out(page)


async def repeat(call: Invocation, interval: int, report: Callable[[], Awaitable[None]]) -> None:
    """Report once or, given --iterate, until the caller is interrupted."""
    await report()
    while interval:
        await call.out("\n")
        await asyncio.sleep(interval)
        await report()


async def read_hosts(call: Invocation, text: str) -> list[str]:
    """From a host list or, if there is a slash in it, from the file of that name."""
    return hostlist.expand(decode(await reading.read_file(call, text, MAX_INPUT_BYTES)) if "/" in text else text)


async def input_lines(call: Invocation) -> AsyncIterator[str]:
    unread = b""
    async for chunk in reading.chunks(call, STDIN, "standard input", forget=True):
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            yield decode(line)
        if len(unread) > MAX_INPUT_BYTES:
            raise StokerError(f"a line of input is longer than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    if unread:
        yield decode(unread)
