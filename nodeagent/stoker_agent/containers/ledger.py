"""What is kept of a job's containers beside its record: each layer's image, and each step's choice."""

import json
from base64 import b64decode, b64encode
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stoker_agent.core.containers import Choice, Contents
from stoker_protos.job_pb2 import Inheritance, JobRequest


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def contents(self, layer: str) -> Contents | None:
        entry = self._read(f"{layer}.layer")
        return Contents(**entry) if entry else None

    def add_layer(self, layer: str, contents: Contents) -> None:
        self._write(f"{layer}.layer", asdict(contents))

    def drop_layer(self, layer: str) -> None:
        (self._folder / f"{layer}.layer").unlink(missing_ok=True)

    def choice(self, step_id: int) -> Choice | None:
        if not (entry := self._read(f"{step_id}.step")):
            return None
        options, inheritance = b64decode(entry["options"]), b64decode(entry["inheritance"])
        return Choice(entry["layer"], JobRequest.FromString(options), Inheritance.FromString(inheritance))

    def add_step(self, step_id: int, choice: Choice, inheritance: Inheritance) -> None:
        """With the step's own `inheritance`, which a shell in its container starts from."""
        messages = {"options": choice.options, "inheritance": inheritance}
        packed = {name: b64encode(message.SerializeToString()).decode() for name, message in messages.items()}
        self._write(f"{step_id}.step", packed | {"layer": choice.layer})

    def steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.step"))

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except FileNotFoundError:
            return None

    def _write(self, name: str, entry: dict[str, Any]) -> None:
        """Whole or not at all. Like the record, it is not synced."""
        draft = self._folder / "draft"
        draft.touch(0o600)
        draft.write_text(json.dumps(entry))
        draft.replace(self._folder / name)
