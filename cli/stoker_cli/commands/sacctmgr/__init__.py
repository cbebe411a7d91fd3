"""sacctmgr: accounts, their users and QOS.

A command reads the tree, works out a change, and sends it with the tree's revision. The controller checks the result.
"""

import shlex
from collections.abc import AsyncIterator, Callable
from copy import deepcopy

from stoker.accounts import Tree
from stoker.errors import StokerError
from stoker.options.sharing import SACCTMGR, ManagerSettings
from stoker.text import decode, encode, legible
from stoker_cli import listing, reading
from stoker_cli.commands.sacctmgr import edits, files, show, words
from stoker_cli.commands.sacctmgr.edits import EDITS, Edit
from stoker_cli.invocation import Invocation, OpenMode
from stoker_protos import access_pb2

_VERBS = {
    "show": "show",
    "list": "show",
    "add": "add",
    "create": "add",
    "modify": "modify",
    "update": "modify",
    "delete": "delete",
    "remove": "delete",
    "dump": "dump",
    "load": "load",
    "help": "help",
}
_NOTHING = {"add": " Nothing new added.", "modify": " Nothing modified", "delete": " Nothing deleted"}
_ROLES = {access_pb2.ADMIN: "Administrator", access_pb2.OPERATOR: "Operator"}
_MOST_FILE_BYTES = 4 << 20
_MOST_TRIES = 100


async def run(call: Invocation) -> int:
    settings, operands = SACCTMGR.parse(call.caller.arguments, call.caller.environ)
    session = _Session(call, settings, (await call.cluster.describe_cluster(brief=True)).name)
    if operands:
        return await session.do(operands)
    status = 0
    async for line in session.input:
        try:
            command = shlex.split(line.removeprefix("\ufeff"), comments=True)
            if command[:1] in (["quit"], ["exit"]):
                break
            status |= await session.do(command) if command else 0
        except (StokerError, ValueError) as error:
            await call.error(legible(str(error)))
            status = 1
    return status


class _Session:
    def __init__(self, call: Invocation, settings: ManagerSettings, cluster: str) -> None:
        self._call, self._settings, self._cluster = call, settings, cluster
        self.input: AsyncIterator[str] = listing.input_lines(call)

    async def do(self, command: list[str]) -> int:
        verb = _VERBS[words.choose(command[0], list(_VERBS), "command")]
        if verb == "help":
            await self._call.out(SACCTMGR.help())
            return 0
        if verb in ("dump", "load"):
            return await (self._dump if verb == "dump" else self._load)(command[1:])
        entities = show.ENTITIES if verb == "show" else list(EDITS[verb])
        entity = words.choose("".join(command[1:2]).lower().replace("acct", "account"), entities, f"thing to {verb}")
        rest = words.read(command[2:])
        if foreign := {name.lower() for name in rest.take("Clusters")} - {self._cluster.lower()}:
            raise StokerError(f"This cluster '{min(foreign)}' doesn't exist; this one is called {self._cluster}")
        if verb == "show":
            return await self._show(entity, rest)
        edits.refuse_what_is_not_here(rest)
        return await self._change(lambda edit: EDITS[verb][entity](edit, deepcopy(rest)), _NOTHING[verb])

    async def _show(self, entity: str, rest: words.Words) -> int:
        members = (await self._call.cluster.list_users()).members
        roles = {member.name: _ROLES[member.role] for member in members if member.role in _ROLES and not member.removed}
        site = show.Site(Tree(await self._call.cluster.get_accounts()), self._cluster, roles)
        rows, table = show.rows_and_table(site, entity, rest, self._settings)
        pages = table.as_json(rows) if self._settings.json else table.pages(rows, header=self._settings.header)
        await listing.print_pages(self._call, pages)
        return 0

    async def _dump(self, arguments: list[str]) -> int:
        text = "".join(f"{line}\n" for line in files.dump(Tree(await self._call.cluster.get_accounts()), self._cluster))
        path = next((word[5:] for word in arguments if word.lower().startswith("file=")), f"./{self._cluster}.cfg")
        descriptor = await self._call.open(path, OpenMode.TRUNCATE)
        await self._call.write([(descriptor, encode(text))])
        await self._call.close(descriptor)
        return 0

    async def _load(self, arguments: list[str]) -> int:
        paths = [word for word in arguments if not word.lower().startswith("cluster=")]
        if len(paths) != 1:
            raise StokerError("give one file, as in `sacctmgr load file=site.cfg`; what it leaves out is never deleted")
        path = paths[0][5:] if paths[0].lower().startswith("file=") else paths[0]
        content = await reading.read_file(self._call, path, _MOST_FILE_BYTES)
        text = content.decode("utf-16", "replace") if content[:2] in (b"\xff\xfe", b"\xfe\xff") else decode(content)
        return await self._change(lambda edit: files.load(edit, text), _NOTHING["add"])

    async def _change(self, work_out: Callable[[Edit], None], nothing: str) -> int:
        call, settings = self._call, self._settings
        if settings.read_only:
            raise StokerError("Can't run this command in readonly mode")
        for turn in range(_MOST_TRIES):
            edit = Edit(Tree(await call.cluster.get_accounts()), self._cluster)
            edit.change.revision = edit.tree.record.revision
            work_out(edit)
            if not edit.report:
                await call.out(f"{nothing}\n")
                return 1
            report = "".join(f"{line}\n" for line in edit.report)
            if not settings.immediate and not turn and not await self._is_confirmed(report):
                await call.out(" Changes Discarded\n")
                return 1
            if not (await call.cluster.change_accounts(edit.change)).outdated:
                await call.out(report if settings.immediate and not settings.quiet else "")
                return 0
        raise StokerError("others keep changing the accounts, and nothing was done; try again")

    async def _is_confirmed(self, report: str) -> bool:
        await self._call.out(f"{report}Would you like to commit changes? (-i commits without asking)\n(N/y): ")
        return (await anext(self.input, "")).strip().lower().startswith("y")
