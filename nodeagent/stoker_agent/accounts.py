"""Users' names as this machine's ids, for those users whom the node may run."""

import asyncio
import os
import pwd
import time

from stoker.errors import NotPermitted
from stoker.trust.scope import Scope
from stoker_agent.keeper.protocol import Account

# Long enough to spare a directory service a burst of jobs, too short for anyone to notice a stale group.
_FRESH_SECONDS = 2


class Accounts:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._known: dict[str, tuple[float, Account]] = {}

    async def find(self, name: str) -> Account:
        if name not in self._known or self._known[name][0] < time.monotonic():
            account = await asyncio.to_thread(self._look_up, name)
            self._known[name] = time.monotonic() + _FRESH_SECONDS, account
        return self._known[name][1]

    def _look_up(self, name: str) -> Account:
        node = self._scope.node
        try:
            entry = pwd.getpwnam(name)
        except (KeyError, ValueError):
            raise NotPermitted(f"user {name} does not exist on node {node}") from None
        # Another name for uid 0 is root all the same.
        if not self._scope.covers(name) or (entry.pw_uid == 0 and not self._scope.covers("root")):
            raise NotPermitted(f"node {node} may not run anything as {name}")
        if os.geteuid() not in (0, entry.pw_uid):
            raise NotPermitted(f"the agent of node {node} has no root, so it cannot run anything as {name}")
        groups = os.getgrouplist(name, entry.pw_gid)
        return Account(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


def own_account() -> Account:
    return Account("the agent's user", os.geteuid(), os.getegid(), os.getgroups(), home="/", shell="")


def passwd_entry(account: Account) -> pwd.struct_passwd:
    return pwd.struct_passwd((account.name, "x", account.uid, account.gid, "", account.home, account.shell))
