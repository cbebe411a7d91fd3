"""A user's built environments on this node. Runs that want the same one take turns, so it is built once."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from stoker_agent.runs import caches
from stoker_agent.runs.journal import note
from stoker_agent.runs.plan import Plan

# Written last. It holds the environment's size, and its time is that of the last use.
_COMPLETE = ".complete"


def use(plan: Plan, ingredients: object, make: Callable[[Path], None]) -> Path:
    """The environment of these ingredients, which is the run's from now on."""
    cache, key = plan.folder.user.environments, hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode())
    environment = Path(cache, key.hexdigest()[:16])
    os.makedirs(cache, exist_ok=True)
    with ExitStack() as turn:
        try:
            turn.enter_context(caches.holding(f"{environment}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            note(plan, f"waiting for another job's build of environment {environment.name}")
            turn.enter_context(caches.holding(f"{environment}.lock"))
        Path(plan.folder.environment).unlink(missing_ok=True)
        os.symlink(environment, plan.folder.environment)
        if (environment / _COMPLETE).exists():
            note(plan, f"using the cached environment {environment.name}")
            os.utime(environment / _COMPLETE)
            return environment
        note(plan, f"building environment {environment.name}")
        _make_whole(environment, make)
    _trim(plan)
    return environment


def _make_whole(environment: Path, make: Callable[[Path], None]) -> None:
    """In its final place, since what is installed knows its own path."""
    caches.remove_tree(str(environment))
    try:
        make(environment)
    except BaseException:
        caches.remove_tree(str(environment))
        raise
    (environment / _COMPLETE).write_text(str(caches.disk_bytes(str(environment))))


def _trim(plan: Plan) -> None:
    user, items, cut_short = plan.folder.user, {}, []
    for environment in filter(Path.is_dir, Path(user.environments).iterdir()):
        mark = environment / _COMPLETE
        try:
            items[str(environment)] = caches.Item(mark.stat().st_mtime, int(mark.read_text()))
        except (OSError, ValueError):
            cut_short.append(str(environment))
    for name in (*cut_short, *caches.excess(user.environments, items)):
        _evict(plan, name)
    with suppress(OSError), caches.holding(f"{user.uv_cache}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
        if caches.excess(user.uv_cache, {"all": caches.Item(0, caches.disk_bytes(user.uv_cache))}):
            caches.remove_tree(user.uv_cache)


def _evict(plan: Plan, environment: str) -> None:
    """Unless a run has it, or is building it."""
    with suppress(BlockingIOError), caches.holding(f"{environment}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
        links = Path(plan.folder.user.jobs).glob(f"*/{os.path.basename(plan.folder.environment)}")
        if os.path.realpath(environment) not in map(os.path.realpath, links):
            Path(environment, _COMPLETE).unlink(missing_ok=True)
            caches.remove_tree(environment)
