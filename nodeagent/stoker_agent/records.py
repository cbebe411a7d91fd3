"""Jobs on disk: a folder each, with the record and the batch script.

A record is lines of JSON: the job as it was ordered, then its progress, where the last whole line
counts. Nothing is synced, because only the agent's death has to be survived. The machine's own
ends its jobs anyway, and changes the node's incarnation.
"""

import json
import logging
import os
import secrets
import shutil
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from stoker.files import write_durably
from stoker_agent.core import runs
from stoker_agent.core.state import JobKey, JobRecord, LocalRun
from stoker_agent.keeper.protocol import Account
from stoker_protos.cluster_pb2 import NamedVolume
from stoker_protos.job_pb2 import Inheritance, Job, Usage
from stoker_protos.node_pb2 import NodeSettings, Order

_RECORD, _SCRIPT = "record", "slurm_script"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

log = logging.getLogger(__name__)


class Records:
    def __init__(self, node_folder: Path) -> None:
        self._folder = node_folder / "jobs"
        self._containers = node_folder / "containers"
        for folder in (self._folder, self._containers):
            folder.mkdir(mode=0o711, exist_ok=True)

    def incarnation(self) -> str:
        """Changes with a reboot, and when the records are removed."""
        token = self._folder / "incarnation"
        if not token.exists():
            write_durably(token, secrets.token_hex(8).encode())
        return f"{_BOOT_ID.read_text().strip()}/{token.read_text()}"

    def create(self, record: JobRecord) -> None:
        with suppress(FileExistsError):
            os.mkdir(f"{self._folder}/{record.key}", 0o711)
        if not os.path.exists(self._path(record.key)):
            order = {name: _packed(getattr(record, name)) for name in ("job", "inheritance", "settings")}
            local = {"keeper": record.keeper, "scratch": record.scratch, "volumes": list(map(_packed, record.volumes))}
            self._append(record, order | local, os.O_CREAT)

    def save(self, record: JobRecord) -> None:
        progress = {
            "account": record.account and vars(record.account),
            "gpus_confined": record.gpus_confined,
            "run": record.run and vars(record.run),
            "usage": _packed(record.usage),
            "failed_step": record.failed_step,
            "end": record.end and _packed(record.end),
            "gone": record.gone,
        }
        self._append(record, progress)

    def folder(self, key: JobKey) -> Path:
        """The agent's own. What is put in it goes with the record."""
        return self._folder / str(key)

    def script(self, key: JobKey) -> Path:
        return self._folder / f"{key}/{_SCRIPT}"

    def worker_logs(self, key: JobKey) -> Path:
        return self.folder(key).absolute() / "workers"

    def layers(self, key: JobKey) -> Path:
        """What the job's containers have written. It is the user's, as its parent is, so that they can remove it."""
        return self._containers / str(key) / "layers"

    def disk_paths(self, record: JobRecord) -> list[str]:
        """The folders that a retained job keeps. They are its user's, and need not exist."""
        return [record.scratch, str(self.layers(record.key)), *([record.run.folder] if record.run else [])]

    def has_nothing_to_keep(self, record: JobRecord) -> bool:
        try:
            with os.scandir(record.scratch) as entries:
                return not any(entries) and not os.path.lexists(f"{self._containers}/{record.key}")
        except OSError:
            return False

    def write_for_owner(self, record: JobRecord, path: Path, content: bytes) -> str:
        """Only the job's owner may read it, and the folder is not theirs to change."""
        assert record.account
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
            os.fchown(file.fileno(), record.account.uid, -1)
            file.write(content)
        return str(path)

    def remove(self, key: JobKey) -> None:
        folder = f"{self._folder}/{key}"
        # Most hold nothing else, and a search would take four times the system calls.
        for name in (_RECORD, _SCRIPT):
            with suppress(OSError):
                os.unlink(f"{folder}/{name}")
        try:
            os.rmdir(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)

    def remove_all(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def load(self) -> list[JobRecord]:
        records = []
        for folder in filter(Path.is_dir, self._folder.iterdir()):
            try:
                records.append(_parse((folder / _RECORD).read_bytes()))
            except (FileNotFoundError, ValueError, KeyError, TypeError, DecodeError):
                # Cut short at its birth, when nothing had been done for the job yet.
                log.warning("dropping the incomplete record of job %s", folder.name)
                shutil.rmtree(folder, ignore_errors=True)
        return records

    def _path(self, key: JobKey) -> str:
        return f"{self._folder}/{key}/{_RECORD}"

    def _append(self, record: JobRecord, entry: dict[str, Any], flags: int = 0) -> None:
        # The newline comes first, to close any line that was cut short.
        unwritten = b"\n" + json.dumps(entry).encode()
        # A file object would double the system calls.
        descriptor = os.open(self._path(record.key), os.O_WRONLY | os.O_APPEND | flags, 0o600)
        try:
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
        finally:
            os.close(descriptor)


def _packed(message: Message) -> str:
    return b64encode(message.SerializeToString()).decode()


def _parse(content: bytes) -> JobRecord:
    first, *later = content.strip().split(b"\n")
    order = json.loads(first)
    record = JobRecord(
        Job.FromString(b64decode(order["job"])),
        Inheritance.FromString(b64decode(order["inheritance"])),
        NodeSettings.FromString(b64decode(order["settings"])),
        order["keeper"],
        order["scratch"],
        [NamedVolume.FromString(b64decode(volume)) for volume in order.get("volumes", ())],
    )
    for line in reversed(later):
        with suppress(ValueError):
            progress = json.loads(line)
            record.account = progress["account"] and Account(**progress["account"])
            record.gpus_confined, record.gone = progress["gpus_confined"], progress["gone"]
            record.failed_step = progress.get("failed_step")
            record.usage = Usage.FromString(b64decode(progress["usage"]))
            record.end = None if progress["end"] is None else Order.EndJob.FromString(b64decode(progress["end"]))
            if run := progress.get("run"):
                runs.settle(record, LocalRun(**run))
            break
    return record
