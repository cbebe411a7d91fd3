"""Job files: Stoker's own in YAML or JSON, Azure Batch AI's job.json and Cloud ML's cloudml.yml."""

from dataclasses import dataclass, replace
from pathlib import Path

from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker.training.files import batchai, cloudml, native
from stoker.training.files.document import parse
from stoker.training.files.entries import Entry, meaningless
from stoker.training.spec import RunSpec

MAX_FILE_BYTES = 256 << 10
SUFFIXES = (".yml", ".yaml", ".json")
# Read without being named, as Cloud ML's tools did.
USUAL_NAMES = ("cloudml.yml", "cloudml.yaml")


@dataclass(frozen=True)
class JobFile:
    spec: RunSpec
    # What a translation has left out or changed. Each names the file.
    notes: tuple[str, ...] = ()
    # For the program, whether the file or the command line names it.
    arguments: tuple[str, ...] = ()

    def running(self, command: tuple[str, ...] = ()) -> RunSpec:
        """The run, with `command` in place of the file's if it is given."""
        chosen = command or self.spec.command
        if chosen and not isinstance(chosen, str):
            chosen += self.arguments
        return replace(self.spec, command=chosen)


def load(path: Path, folder: Path | None = None) -> JobFile:
    """The format is told from the keys. `folder` is what will be sent, by default the working directory."""
    text = read_text(path)
    try:
        if len(text) > MAX_FILE_BYTES:
            raise StokerError(f"a job file may have at most {MAX_FILE_BYTES >> 10} KiB")
        root = Entry("", document := parse(text, path.suffix.lower() == ".json"), document.line)
        notes: list[str] = []
        if cloudml.recognises(root):
            spec, arguments = cloudml.translate(root, notes)
        elif batchai.recognises(root) and not root.has("command"):
            spec, arguments = batchai.translate(root, folder or Path(), notes), ()
        else:
            return JobFile(native.read(root))
        return JobFile(spec, tuple(f"{path}: {note}" for note in [*notes, *meaningless(root)]), arguments)
    except StokerError as error:
        raise StokerError(f"{path}: {error}") from None
