"""One worker, as the agent sees it. The keeper runs it, so it goes on while there is no agent."""

import asyncio
import errno
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from stoker.errors import StokerError, Unavailable
from stoker.images import parse_image
from stoker.text import encode
from stoker_agent.accounts import own_account
from stoker_agent.images.orders import News, Order
from stoker_agent.images.registry import POLL_SECONDS
from stoker_agent.images.tools import DiskFull
from stoker_agent.keeper.protocol import Forget, Launch, Outcome, Stop, Task
from stoker_agent.keepers import Keepers

ORDER, _NEWS, _LOG = "order", "news", "log"
# A step that is tried again at once finds its pull still going.
_LINGER_SECONDS = 2
# How the node reaches the network is the admin's choice. A user's proxy could vouch for any image.
_INHERITED_VARIABLES = (
    *("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


class Fetch:
    def __init__(self, folder: Path, order: Order, keepers: Keepers, patience: float = _LINGER_SECONDS) -> None:
        """It is given up once nobody has watched it for a while, which at first is `patience` seconds."""
        self.id = folder.name
        self.order = order
        self.source = parse_image(encode(order.image), encode(order.directory))
        self.news = News()
        self.watchers: list[Callable[[News], None]] = []
        self.abandoned = False
        # Whoever runs it sets these.
        self.ended = asyncio.Event()
        self.failure: StokerError | None = None
        self._folder = folder
        self._keepers = keepers
        self._key = f"image.{self.id}.fetch"
        self._wanted_until = time.monotonic() + patience

    async def run(self) -> News:
        """Start the worker unless an earlier agent has, and return its last news."""
        running = asyncio.create_task(self._keepers.run(self.order.keeper, self._launch()))
        try:
            while not (await asyncio.wait([running], timeout=POLL_SECONDS))[0]:
                self._pass_news_on()
                self._stop_if_unwanted()
            return self._last_news(running.result())
        except Unavailable:
            raise StokerError("the node's keeper was lost") from None
        finally:
            running.cancel()

    def stop(self) -> None:
        self.abandoned = True
        self._keepers.tell(self.order.keeper, Stop(self._key, at_once=True))

    def forget(self) -> None:
        # In the other order, an agent that died in between would have the next one run it again.
        shutil.rmtree(self._folder, ignore_errors=True)
        self._keepers.tell(self.order.keeper, Forget(self._key))

    def _launch(self) -> Launch:
        variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        variables["PYTHONPATH"] = os.pathsep.join(sys.path if sys.flags.safe_path else sys.path[1:])
        python = [sys.executable, "-P", "-S", "-X", "utf8", "-m", "stoker_agent.images.worker"]
        order, news, log = (str(self._folder / name) for name in (ORDER, _NEWS, _LOG))
        task = Task(0, [*python, order, news], variables, input=os.devnull, output=log, error=log)
        return Launch(self._key, own_account(), [task], "/", time_limit_seconds=self.order.timeout_seconds)

    def _pass_news_on(self) -> None:
        self.news = News.load(self._folder / _NEWS)
        for watcher in self.watchers:
            watcher(self.news)

    def _stop_if_unwanted(self) -> None:
        if self.watchers:
            self._wanted_until = time.monotonic() + _LINGER_SECONDS
        elif time.monotonic() > self._wanted_until:
            self.stop()

    def _last_news(self, outcome: Outcome) -> News:
        news, [(code, signal)] = News.load(self._folder / _NEWS), outcome.exits
        if news.version:
            return news
        if code == errno.ENOSPC:
            raise DiskFull
        if outcome.timed_out:
            raise StokerError(f"it was still {news.stage} after {self.order.timeout_seconds} s, the pull timeout")
        if signal:
            raise StokerError(f"its fetch was killed by signal {signal}")
        raise StokerError(news.failure or outcome.launch_error or f"its fetch failed: {self._last_words()}")

    def _last_words(self) -> str:
        return (self._folder / _LOG).read_text(errors="replace").strip().rpartition("\n")[2]
