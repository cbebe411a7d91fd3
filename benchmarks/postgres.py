"""A PostgreSQL server of the caller's own, on a Unix socket in a folder of its own."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import psycopg

_START_SECONDS = 120


def programs() -> Path | None:
    """The folder of the server's programs, which Debian keeps off PATH; or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class PostgresServer:
    """Its databases belong to a user who has a password and no privileges."""

    def __init__(self, *, syncs: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="stoker-postgres-"))
        self.password = f"secret{secrets.token_hex(8)}"
        self._syncs, self._numbers = syncs, count()
        self._as_owner: dict[str, Any] = {"cwd": self.folder}
        # It refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self) -> Self:
        initdb = [f"{programs()}/initdb", "--no-sync", "--username=admin", "--encoding=UTF8", "--locale=C", "data"]
        subprocess.run(initdb, check=True, capture_output=True, **self._as_owner)
        (self.folder / "data" / "pg_hba.conf").write_text("local all admin trust\nlocal all all scram-sha-256\n")
        self.start()
        with self.connect() as sql:
            sql.execute(f"CREATE USER stoker PASSWORD '{self.password}'")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        settings = {"listen_addresses": "", "unix_socket_directories": self.folder, "fsync": self._syncs}
        command = [f"{programs()}/postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_owner)
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                assert self._process.poll() is None, (self.folder / "log").read_text()
                assert time.monotonic() < deadline, "PostgreSQL did not start"
                time.sleep(0.02)

    def stop(self) -> None:
        """As a crash would."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def connect(self, database: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(host=str(self.folder), port=5432, user="admin", dbname=database, autocommit=True)

    def new_database(self) -> str:
        """Its URI."""
        name = f"store{next(self._numbers)}"
        with self.connect() as sql:
            sql.execute(f"CREATE DATABASE {name} OWNER stoker")
        return f"postgresql://stoker:{self.password}@{quote(str(self.folder), safe='')}:5432/{name}"
