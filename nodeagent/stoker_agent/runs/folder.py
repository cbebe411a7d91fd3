"""Where a node keeps one attempt of a run, and what all of a user's runs share."""

import posixpath

SETUP_VARIABLE = "STOKER_SETUP_DIR"


class UserFolder:
    def __init__(self, top: str) -> None:
        self.top = top
        self.jobs = f"{top}/jobs"
        # The content of snapshots, by digest.
        self.files = f"{top}/files"
        self.environments = f"{top}/environments"
        # uv's downloads, and the interpreters that it has installed.
        self.uv_cache, self.pythons = f"{top}/uv", f"{top}/pythons"


class RunFolder:
    def __init__(self, top: str) -> None:
        self.top = top
        self.user = UserFolder(posixpath.dirname(posixpath.dirname(top)))
        # The copy of the snapshot, and STOKER_OUTPUT_DIR.
        self.work, self.output = f"{top}/work", f"{top}/output"
        self.logs = f"{top}/logs"
        # For a user who has none here.
        self.home = f"{top}/home"
        # A link to one of the user's environments, which keeps that from being evicted.
        self.environment = f"{top}/environment"
        # First on PYTHONPATH, and last on PATH.
        self.guest, self.fallback_programs = f"{top}/python", f"{top}/bin"
        # What one worker leaves for the next.
        self.baseline, self.bookmarks, self.packages = f"{top}/baseline", f"{top}/bookmarks", f"{top}/packages"
