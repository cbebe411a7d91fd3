"""Reading stoker.toml again while the controller runs."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from stoker.config import keys
from stoker.config.model import Config
from stoker.config.ports import load_config
from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker_protos.access_pb2 import ADMIN, AuditEntry
from stoker_scheduler.core.events import Audited
from stoker_scheduler.engine import Engine

# Of [controller]. Sockets are bound once, and the lease is taken once.
RESTART_KEYS = ("listen", "port", "node_port", "metrics", "peer", "lease")

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, layout: Layout, engine: Engine, on_reloaded: Callable[[Config], None]) -> None:
        self._layout, self._engine, self._on_reloaded = layout, engine, on_reloaded
        self._had_settings = has_settings(layout)
        self.was_refused = False

    def reload(self) -> list[str]:
        """Returns the keys that have changed and need a restart. All others take effect, or, on a refusal, none."""
        try:
            config, need_restart = _with_running_sockets(self._read(), self._engine.cluster.config)
            config, moved = _with_running_shelf(config, self._engine.cluster.config)
            need_restart += moved
            self._engine.reconfigure(config)
        except StokerError as error:
            self.was_refused = True
            log.error("the configuration was refused, and the old one stays: %s", error)
            raise StokerError(f"{error}. The old configuration stays in force") from None
        self.was_refused = False
        self._on_reloaded(config)
        # `stoker up` tells by this time whether the file has changed since it was read.
        with suppress(OSError):
            os.utime(self._layout.controller_pid)
        log.info("the configuration was reloaded")
        if need_restart:
            log.warning("a restart is needed to change %s", ", ".join(need_restart))
        return need_restart

    def on_hangup(self) -> None:
        entry = AuditEntry(at=time.time(), role=ADMIN, origin="SIGHUP", action="Reconfigure")
        try:
            self.reload()
        except StokerError as error:
            entry.refusal = str(error)
        self._engine.send(Audited(entry)).cancel()

    def _read(self) -> Config:
        # To a starting controller, no settings mean the default cluster: open to all, and enforcing nothing.
        # Here they are an accident, such as a file that is being saved.
        has_any = has_settings(self._layout)
        if self._had_settings and not has_any:
            raise StokerError(f"{self._layout.config} has gone, or is empty: put it back")
        config, self._had_settings = load_config(self._layout), has_any
        return config


def has_settings(layout: Layout) -> bool:
    return layout.config.exists() and bool(read_text(layout.config).strip())


def _with_running_sockets(config: Config, running: Config) -> tuple[Config, list[str]]:
    bound = {key: getattr(running.controller, keys.CONTROLLER[key].field) for key in RESTART_KEYS}
    changed = [key for key, value in bound.items() if getattr(config.controller, keys.CONTROLLER[key].field) != value]
    kept = {keys.CONTROLLER[key].field: bound[key] for key in changed}
    # `host` may have been dropped along with a `listen` that needs it.
    host = config.controller.host or (running.controller.host if "listen" in changed else "")
    return replace(config, controller=replace(config.controller, host=host, **kept)), changed


def _with_running_shelf(config: Config, running: Config) -> tuple[Config, list[str]]:
    kept = {key: getattr(running.artifacts, key) for key in ("uri", "credentials_file")}
    changed = [f"[artifacts] {key}" for key, value in kept.items() if getattr(config.artifacts, key) != value]
    return replace(config, artifacts=replace(config.artifacts, **kept)), changed
