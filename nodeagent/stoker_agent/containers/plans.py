"""A sandbox, spelt out for its holder."""

import grp
import posixpath
from contextlib import suppress

from uv import find_uv_bin

from stoker.errors import StokerError
from stoker.text import decode
from stoker_agent.containers import config
from stoker_agent.containers.config import Edits, Mount
from stoker_agent.containers.gpus import find_program
from stoker_agent.core.containers import USER_SCRIPT, Choice, Contents, home_of
from stoker_agent.core.environment import checkpoint_directory
from stoker_agent.core.state import JobRecord
from stoker_agent.holder.plan import ContainerPlan, Plan
from stoker_agent.keeper.protocol import Account, Bind
from stoker_agent.runs.folder import RunFolder
from stoker_agent.site import Site

# crun refuses most hosts with hybrid cgroups.
RUNTIMES = ("runc", "crun")
# apt would switch to a user of its own, and notice that it had not.
_APT_AS_ROOT = {"/etc/apt/apt.conf.d/00-stoker": 'APT::Sandbox::User "root";'}


def find_runtime(site: Site, record: JobRecord) -> str:
    names = [record.settings.container_runtime] if record.settings.container_runtime else RUNTIMES
    if runtime := next(filter(None, map(find_program, names)), None):
        return runtime
    raise StokerError(f"{site.name} has no container runtime: its admin must install {' or '.join(names)}")


def for_volumes(volumes: list[Bind]) -> Plan:
    outermost_first = sorted(volumes, key=lambda volume: volume.target.count("/"))
    return Plan(binds=[(volume.source, volume.target, volume.read_only) for volume in outermost_first], container=None)


def for_container(
    site: Site, record: JobRecord, choice: Choice, contents: Contents, volumes: list[Bind], edits: Edits, donor: int
) -> Plan:
    """It may wait for a directory service."""
    account = record.account
    assert account
    layer = str(site.records.layers(record.key) / choice.layer)
    asked = _asked_mounts(choice, contents, volumes, account)
    checkpoints = _checkpoint_mounts(record, asked)
    mounts = [
        *config.system_mounts(layer, record.share(site.name).memory_mb),
        *edits.mounts,
        *asked,
        *checkpoints,
        *config.command_mounts(site.layout, account),
        config.bind(record.scratch),
        *_run_mounts(record),
    ]
    if (script := site.records.script(record.key)).exists():
        mounts.append(config.bind(str(script), USER_SCRIPT, ["ro"]))
    if posixpath.basename(runtime := find_runtime(site, record)) == "crun":
        mounts = list(map(config.with_plain_flags, mounts))
    container = ContainerPlan(
        runtime=runtime,
        config=config.render(
            layer, account, mounts, edits, str(site.layout.bin / "srun"), is_read_only(choice, contents)
        ),
        sources=[mount.source for mount in asked],
        made=[mount.source for mount in checkpoints],
        image=contents.root,
        layer=layer,
        donor=donor,
        folders=[home_of(choice.options, account), contents.directory or "/"],
        lines=_APT_AS_ROOT | _identities(account),
    )
    return Plan(binds=[], container=container)


def is_read_only(choice: Choice, contents: Contents) -> bool:
    options = choice.options
    return not options.container_writable if options.HasField("container_writable") else contents.read_only


def view_of(choice: Choice, contents: Contents) -> object:
    """All of a step's choice that goes into the plan."""
    options = choice.options
    mounts = [(mount.source, mount.target, *mount.flags) for mount in options.container_mounts]
    home = options.container_mount_home, options.container_mount_home and options.container_remap_root
    return mounts, home, is_read_only(choice, contents)


def _asked_mounts(choice: Choice, contents: Contents, volumes: list[Bind], account: Account) -> list[Mount]:
    options = choice.options
    binds = [*contents.mounts]
    if options.container_mount_home:
        binds.append((account.home, home_of(options, account), []))
    binds += [(volume.source, volume.target, ["ro"] * volume.read_only) for volume in volumes]
    for mount in options.container_mounts:
        source = posixpath.join(options.directory, mount.source)
        binds.append((decode(source), decode(mount.target), list(mount.flags)))
    return [config.users_bind(*bind) for bind in binds]


def _checkpoint_mounts(record: JobRecord, asked: list[Mount]) -> list[Mount]:
    """What is written to the container's own files would not reach the next attempt."""
    folder = checkpoint_directory(record.job, record.inheritance)
    is_mounted = any(f"{folder}/".startswith(f"{mount.target}/") for mount in asked)
    return [config.bind(folder)] if folder and not is_mounted and not record.end else []


def _run_mounts(record: JobRecord) -> list[Mount]:
    """Its copy and its environment are among its owner's, and uv builds the latter inside."""
    if not record.run:
        return []
    return [config.bind(RunFolder(record.run.folder).user.top), config.bind(find_uv_bin(), flags=["ro"])]


def _identities(account: Account) -> dict[str, str]:
    if account.uid == 0:
        return {}
    group = account.name
    with suppress(KeyError):
        group = grp.getgrgid(account.gid).gr_name
    return {
        "/etc/passwd": f"{account.name}:x:{account.uid}:{account.gid}::{account.home}:/bin/sh",
        "/etc/group": f"{group}:x:{account.gid}:",
    }
