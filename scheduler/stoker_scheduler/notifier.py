"""Sending mail and calling webhooks, a few at a time, off the path of everything else."""

import asyncio
import logging
import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from stoker.times import zone_of
from stoker.why import text
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler import explainer, webhooks
from stoker_scheduler.core.outcome import Mail, Post, Verdict
from stoker_scheduler.engine import Engine
from stoker_scheduler.store.database import Store

# For mail, and for each webhook, so that one that hangs holds up no other.
_AT_ONCE = 4
_MOST_WAITING = 10_000
_MAIL_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = (1, 10, 60)

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._zone = zone_of(os.environ)
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, _AT_ONCE))
        self._threads: defaultdict[str, ThreadPoolExecutor] = defaultdict(partial(ThreadPoolExecutor, _AT_ONCE))
        self._waiting: Counter[str] = Counter()
        self._deliveries: set[asyncio.Task[None]] = set()

    def send(self, notice: Mail | Post) -> None:
        channel = "mail" if isinstance(notice, Mail) else f"webhook {notice.webhook.name}"
        if self._waiting[channel] >= _MOST_WAITING:
            log.warning("dropped a notice: %s is not keeping up", channel)
            return
        self._waiting[channel] += 1
        delivery = asyncio.create_task(self._deliver(channel, notice))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def _deliver(self, channel: str, notice: Mail | Post) -> None:
        run = partial(asyncio.get_running_loop().run_in_executor, self._threads[channel])
        try:
            async with self._turns[channel]:
                await (self._mail(notice, run) if isinstance(notice, Mail) else self._post(notice, run))
        finally:
            self._waiting[channel] -= 1

    async def _mail(self, mail: Mail, run: Callable[..., asyncio.Future[object]]) -> None:
        answer = self._explain(mail.verdict) if mail.verdict else None
        send = partial(
            subprocess.run,
            [self._engine.cluster.config.controller.mail_program, "-s", mail.subject, mail.recipient],
            env={**os.environ, **mail.variables},
            input=text.plain(answer, self._zone).encode() if answer else b"",
            timeout=_MAIL_TIMEOUT_SECONDS,
            check=True,
        )
        try:
            await run(send)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.warning("cannot mail %s: %s", mail.recipient, error)

    async def _post(self, post: Post, run: Callable[..., asyncio.Future[object]]) -> None:
        if not (answer := self._explain(post.verdict)):
            return
        body = webhooks.payload(post.webhook, self._engine.cluster.config.name, answer, self._zone)
        for delay in (*_RETRY_SECONDS, None):
            try:
                await run(webhooks.post, post.webhook, body)
                return
            except webhooks.Undelivered as failure:
                if not (delay and failure.may_pass):
                    log.warning("webhook %s missed the verdict on job %s: %s", post.webhook.name, answer.job, failure)
                    return
            await asyncio.sleep(delay)

    def _explain(self, wanted: Verdict) -> Explanation | None:
        with explainer.at_present(self._engine.cluster) as cluster:
            return explainer.verdict(cluster, self._store, wanted)
