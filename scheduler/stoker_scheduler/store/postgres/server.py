"""Where the database is. Its password goes to libpq and nowhere else."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown

from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker_scheduler.store.postgres import dialect
from stoker_scheduler.store.sql import PostgresError

Connection = psycopg.Connection[tuple[Any, ...]]

# A password with a bare @ or / in it would be taken for part of a host's name, which errors repeat.
_URI = re.compile(r"postgres(ql)?://([^@/\s]*@)?[^@\s]*")
# Unless the URI says otherwise. A server that has gone silent is given up within seconds.
_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
# Whatever the server's own settings are. Its stricter kinds of synchronous commit are kept.
_SESSION = """
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '5s';
    SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> bytes:
        return dialect.storable(obj).encode()


class Server:
    def __init__(self, uri: str) -> None:
        try:
            parts = conninfo_to_dict(uri) if _URI.fullmatch(uri) else None
        except (psycopg.Error, ValueError):
            parts = None
        if parts is None:
            raise StokerError(
                "the database must be named as postgresql://USER:PASSWORD@HOST:PORT/NAME; "
                "in a password, write %40 for @, %2F for / and %25 for %"
            )
        self._parts: dict[str, Any] = {**_DEFAULTS, **parts, "client_encoding": "UTF8"}
        # A takeover finds sessions by their names.
        self._parts.pop("application_name", None)
        self._secrets = [str(parts[key]) for key in ("password", "sslpassword") if parts.get(key)]

    @classmethod
    def named_in(cls, path: Path) -> "Server":
        text = read_text(path).strip()
        try:
            return cls(text)
        except StokerError as error:
            raise StokerError(f"{path}: {error}") from None

    def __str__(self) -> str:
        name = self._parts.get("dbname") or self._parts.get("user") or "default"
        return f"the database {name} at {self._parts.get('host') or 'this machine'}"

    @property
    def has_password(self) -> bool:
        return bool(self._secrets)

    def connect(self, session_name: str = "stoker") -> Connection:
        """Transactions are begun and ended by statements."""
        with self.reporting():
            connection = psycopg.connect(**self._parts, application_name=session_name, autocommit=True)
            connection.adapters.register_dumper(str, _TextDumper)
            connection.execute(_SESSION)
            return connection

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise PostgresError(self.words_of(error)) from None

    def words_of(self, error: psycopg.Error) -> str:
        """The further lines may quote a row."""
        words = " ".join(str(error).partition("\n")[0].split())
        for secret in self._secrets:
            words = words.replace(secret, "***")
        return words
