"""One job's sandboxes on this node: building them, and taking them down."""

import asyncio
import hashlib
import marshal
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from stoker.environment import from_entries
from stoker.errors import NotFound, StokerError
from stoker.text import decode, encode
from stoker_agent.containers import gpus, plans
from stoker_agent.containers.bundles import read_bundle
from stoker_agent.containers.config import Edits
from stoker_agent.containers.holders import Held, Holders, holder_key
from stoker_agent.containers.ledger import Ledger
from stoker_agent.core.containers import Choice, Contents, Interior, Venue, without_mounts
from stoker_agent.core.state import JobRecord, Node
from stoker_agent.door.servers import make_user_folder
from stoker_agent.holder.plan import Plan
from stoker_agent.hooks.scratch import make_scratch, remove_as_user
from stoker_agent.images.cache import ImageCache
from stoker_agent.keeper.protocol import Account, Mounts, Sandbox
from stoker_agent.keepers import Keepers
from stoker_agent.records import Records
from stoker_agent.site import Site
from stoker_agent.volumes.hook import Volumes
from stoker_protos.job_pb2 import Gpu, Pull

OnProgress = Callable[[Pull], None]
# In a holder's key, for the sandbox that has volumes and no container.
_HOST_LAYER = "host"
# It begins the view of a container that is entered without its volumes and mounts.
_BARE = "bare-"


@dataclass(frozen=True)
class Means:
    """What all jobs' sandboxes are built with."""

    site: Site
    node: Node
    holders: Holders
    images: ImageCache
    volumes: Volumes


class JobSandboxes:
    def __init__(self, means: Means, record: JobRecord) -> None:
        self.record = record
        self.ledger = Ledger(means.site.records.folder(record.key))
        self.visitors = 0
        self.openings: set[asyncio.Task[Venue]] = set()
        # The layers of the latest step to fail and the latest not to, by whether it failed, until others replace them.
        self.latest_layers: dict[bool, str] = {}
        self._means = means
        self._layers = means.site.records.layers(record.key)
        self._mounting = asyncio.Lock()
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._edits: dict[tuple[str, ...], Edits] = {}

    @property
    def _account(self) -> Account:
        assert self.record.account
        return self.record.account

    async def open(self, choice: Choice | None, held_gpus: Sequence[Gpu], on_progress: OnProgress, bare: bool) -> Venue:
        async with self._mounting:
            has_volumes = bool(self.record.job.volumes) and not bare
            mounts = await self._means.volumes.mount(self.record, self._account) if has_volumes else Mounts()
        async with self._building[choice.layer if choice else _HOST_LAYER]:
            if choice:
                return await self._open_container(choice, mounts, held_gpus, on_progress, bare)
            return await self._open_volumes(mounts) if mounts.binds else Venue()

    async def close(self) -> None:
        for opening in self.openings:
            opening.cancel()
        await asyncio.gather(*self.openings, return_exceptions=True)
        async with self._mounting:
            await self._means.holders.end(holder_key(self.record.key))

    async def rest(self, is_idle: Callable[[], bool]) -> None:
        """Retention keeps files, never processes or mounts."""
        async with self._mounting:
            if is_idle():
                await self._means.holders.end(holder_key(self.record.key))
                if self.record.job.volumes:
                    await self._means.volumes.unmount(self.record)

    async def close_layer(self, layer: str, keep_files: bool) -> None:
        async with self._building[layer]:
            await self._means.holders.end(holder_key(self.record.key, layer))
            if not keep_files:
                self.ledger.drop_layer(layer)
                await remove_as_user(self.record, str(self._layers / layer), self._means.site.keepers)

    async def _open_volumes(self, mounts: Mounts) -> Venue:
        key = holder_key(self.record.key, _HOST_LAYER, _digest(mounts))
        held = await self._means.holders.find(key) or await self._hold(key, plans.for_volumes(mounts.binds), mounts)
        return Venue(Sandbox(held.namespaces, [bind.target for bind in mounts.binds]))

    async def _open_container(
        self, choice: Choice, mounts: Mounts, held_gpus: Sequence[Gpu], on_progress: OnProgress, bare: bool
    ) -> Venue:
        site, holders, record = self._means.site, self._means.holders, self.record
        contents = self.ledger.contents(choice.layer) or await self._add_layer(choice, on_progress)
        if bare:
            choice, contents = without_mounts(choice, contents)
        # A placeholder has no UUID, and nothing to give the container.
        uuids = tuple(gpu.uuid for gpu in held_gpus if gpu.uuid)
        if uuids and uuids not in self._edits:
            devices = [device for device in site.inventory.gpus if device.gpu.uuid in uuids]
            if len(devices) < len(uuids):
                raise StokerError(f"the driver on {site.name} no longer shows all of the job's GPUs")
            libraries = site.machine.driver.latest.library_folder
            self._edits[uuids] = await asyncio.to_thread(gpus.edits_for, devices, libraries)
        edits = self._edits.get(uuids, Edits())

        key = holder_key(record.key, choice.layer, _BARE * bare + _digest(plans.view_of(choice, contents), uuids))
        if not (held := await holders.find(key)):
            if mounts.namespaces and holders.has(holder_key(record.key, choice.layer, _BARE)):
                # Its overlay is in a namespace that has no volumes, and may be mounted only once.
                raise StokerError("its container is open without its volumes; leave the job's other shells first")
            donor = await holders.find(holder_key(record.key, choice.layer))
            arguments = site, record, choice, contents, mounts.binds, edits, donor.pid if donor else 0
            plan = await asyncio.to_thread(plans.for_container, *arguments)
            make_user_folder(site.layout, self._account.uid, self._account.gid)
            make_scratch(record, self._account)
            held = await self._hold(key, plan, mounts)

        outer_users, inner_users, files = held.namespaces
        as_root = choice.options.container_remap_root or self._account.uid == 0
        volumes = [bind.target for bind in mounts.binds]
        users = inner_users if as_root else outer_users
        sandbox = Sandbox([users, files], volumes, no_new_privileges=True, as_root=as_root)
        mark = f"{record.key}.{choice.layer}"
        return Venue(sandbox, Interior(mark, choice, contents, edits.variables, edits.search_paths, bool(uuids)))

    async def _add_layer(self, choice: Choice, on_progress: OnProgress) -> Contents:
        site, options = self._means.site, choice.options
        if self.record.end:
            raise NotFound(f"job {self.record.job.id} has not kept that container on {site.name}, or never started it")
        if not (options.container_image or options.container_bundle):
            name = options.container_name
            raise NotFound(f"the job has no container named {name} on {site.name}; --container-image makes one")
        # Better now than after an hour's download.
        plans.find_runtime(site, self.record)
        self._layers.parent.mkdir(mode=0o700, exist_ok=True)
        os.chown(self._layers.parent, self._account.uid, self._account.gid)
        contents = await self._fetch(choice, on_progress)
        self.ledger.add_layer(choice.layer, contents)
        return contents

    async def _fetch(self, choice: Choice, on_progress: OnProgress) -> Contents:
        options, account, bundle = choice.options, self._account, None
        if options.container_bundle:
            folder = decode(os.path.join(options.directory, options.container_bundle))
            bundle = await read_bundle(self._means.site.keepers, account, folder)
        name = encode(bundle.root) if bundle else options.container_image
        environment = from_entries(choice.inheritance.environment)
        image = await self._means.images.acquire(
            self.record, account, name, options.directory, environment, on_progress
        )
        if bundle:
            return replace(bundle, root=image.root)
        return Contents(image.root, from_entries(map(encode, image.environment)), image.entrypoint, image.directory)

    async def _hold(self, key: str, plan: Plan, mounts: Mounts) -> Held:
        records, record = self._means.site.records, self.record
        path = records.write_for_owner(record, records.folder(record.key) / key, marshal.dumps(dict(plan)))
        keeper = self._means.node.keeper_for(record.key)
        return await self._means.holders.start(key, keeper, self._account, path, mounts.namespaces)


async def remove_layers(record: JobRecord, records: Records, keepers: Keepers) -> None:
    layers = records.layers(record.key)
    if layers.parent.exists():
        await remove_as_user(record, str(layers), keepers)
        with suppress(OSError):
            layers.parent.rmdir()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
