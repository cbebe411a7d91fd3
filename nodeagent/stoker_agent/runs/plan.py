"""What the agent tells a run's workers."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stoker_agent.runs.folder import RunFolder


@dataclass(frozen=True)
class Plan:
    cluster_directory: str
    job_id: int
    attempt: int
    node: str
    node_index: int
    top: str
    # Empty for a run that stays in its submitter's directory.
    snapshot: str
    # A sweep only hands its snapshot on to its trials, and its own copy stays empty.
    is_sweep: bool
    submit_directory: str
    setup: str
    # The user's own on this node.
    home: str
    scratch: str
    in_container: bool
    remaps_root: bool
    wants_checkpoints: bool
    # The script's, by their names in the output folder.
    logs: dict[str, str]
    worker_logs: str
    # The submitter's; for a build, those of the job.
    variables: dict[str, str]

    # For a build alone: the way into the job's sandbox, as in the keeper's `Sandbox`, and the root of its image.
    namespaces: list[str] = field(default_factory=list)
    as_root: bool = False
    image: str = ""

    @classmethod
    def load(cls, path: str) -> "Plan":
        return cls(**json.loads(Path(path).read_bytes()))

    def dumps(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.top)

    @property
    def directory(self) -> str:
        return self.folder.work if self.snapshot else self.submit_directory
