"""A node's image cache on a real keeper, with the test in the place of the agent's core."""

import asyncio
import os
import pwd
import threading
from concurrent.futures import Future

from stoker_agent.core.state import JobKey, JobRecord
from stoker_agent.images.cache import ImageCache
from stoker_agent.images.folders import remove_images
from stoker_agent.keeper.protocol import Account
from stoker_agent.keepers import Keepers
from stoker_protos.job_pb2 import Inheritance, Job
from stoker_protos.node_pb2 import NodeSettings
from tests.support.cluster import PATIENCE_SECONDS


def account_of(name=None):
    entry = pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, [entry.pw_gid], "/nonexistent", "/bin/sh")


class CacheNode:
    """The cache runs in a thread, so that a test reads from top to bottom. `pulls` has each job's progress."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = NodeSettings(image_cache_mb=1024, pull_timeout_seconds=PATIENCE_SECONDS)
        self.pulls = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._boot([])

    def begin(self, job, image, user=None, **environment):
        """A future of the image."""
        record = JobRecord(Job(id=job), Inheritance(), self.settings, "", "")
        environment.setdefault("XDG_RUNTIME_DIR", "/nonexistent")
        progress = self.pulls[job] = []
        arguments = record, account_of(user), os.fsencode(image), b"/", environment, progress.append
        return self._submit(self.cache.acquire(*arguments))

    def acquire(self, *arguments, **options):
        return self.begin(*arguments, **options).result(PATIENCE_SECONDS)

    def release(self, *jobs):
        for job in jobs:
            self._loop.call_soon_threadsafe(self.cache.release, JobKey(job, 0))

    def restart(self, jobs):
        """As a new agent would find things, with records of these jobs."""
        self._submit(self._halt()).result(PATIENCE_SECONDS)
        self._boot(jobs)

    def unpacked(self):
        return sorted(self.folder.glob("images/users/*/*"))

    def fetches(self):
        return sorted(self.folder.glob("images/fetches/*"))

    def close(self):
        self._submit(self._dismantle()).result(PATIENCE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _submit(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _boot(self, jobs):
        ready = Future()
        self._submit(self._serve(jobs, ready))
        ready.result(PATIENCE_SECONDS)

    async def _serve(self, jobs, ready):
        keepers = Keepers(self.folder)
        await keepers.find()
        await keepers.ensure_current()
        async with asyncio.TaskGroup() as tasks:
            self.cache = ImageCache(self.folder, keepers, tasks)
            self.cache.recover([JobKey(job, 0) for job in jobs])
            ready.set_result(None)
            await keepers.follow(keepers.current, lambda status: None)

    async def _halt(self):
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.wait(others)

    async def _dismantle(self):
        await self._halt()
        keepers = Keepers(self.folder)
        await keepers.find()
        await keepers.end(keepers.names)
        await remove_images(self.folder, keepers)
