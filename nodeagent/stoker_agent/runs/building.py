"""The second worker: the run's packages and its setup command, built where the job will run."""

import fcntl
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from uv import find_uv_bin

from stoker.errors import StokerError
from stoker.outputs import STDERR
from stoker.text import decode
from stoker_agent.keeper.processes import join
from stoker_agent.keeper.protocol import Sandbox
from stoker_agent.runs import caches, environments, indexes, results
from stoker_agent.runs.folder import SETUP_VARIABLE
from stoker_agent.runs.journal import log_path, note
from stoker_agent.runs.plan import Plan
from stoker_agent.runs.recipes import named_content, read_recipe

# In an environment: what its build made in the working directory, and the snapshot that it made that from.
_MADE, _MADE_FROM = ".made", ".made-from"
_EXCLUDED = ".excluded"
_AFFECTS_PACKAGES = re.compile(
    r"UV_.*(INDEX(_URL)?|LINKS|CONSTRAINT|OVERRIDE|PYTHON|RESOLUTION|PRERELEASE|NEWER|BACKEND)"
)
_PATHS = {"PIP_FIND_LINKS", "PIP_CONSTRAINT", "UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OVERRIDE"}
# For a script that sets PYTHONPATH anew, and so loses the run's `sitecustomize`.
_FIND_GUEST = "import os, sys; sys.path.insert(0, os.environ.get('STOKER_RUN_DIR', os.devnull) + '/python')\n"
# uv would list only the environment's own, without those of an image or of a setup command.
_LIST_PACKAGES = r"""
import os, re, sys
found = {}
for folder in filter(os.path.isdir, sys.path):
    for named in filter(None, map(re.compile(r"([^-]+)-([^-]+).*\.(dist|egg)-info$").match, os.listdir(folder))):
        found.setdefault(re.sub("[_.]+", "-", named.group(1)).lower(), named.group(2))
print("\n".join(map("==".join, sorted(found.items()))))
"""
_TAIL_BYTES, _CAUSE_LINES, _CAUSE_CHARACTERS = 64 << 10, 6, 600
_LISTING_SECONDS = 60


def build(plan: Plan) -> dict[str, str]:
    """Says which files listed its packages, and where a project's sources are."""
    builder = _Builder(plan)
    if builder.recipe.package_lists or plan.setup:
        builder.provide_environment()
    builder.list_packages()
    # The project itself is not installed, or every edit would need a build.
    source = Path(plan.folder.work, "src")
    is_project = source.is_dir() and source.with_name("pyproject.toml").is_file()
    return {"packages": " ".join(builder.recipe.package_lists)} | ({"sources": str(source)} if is_project else {})


class _Builder:
    def __init__(self, plan: Plan) -> None:
        self._plan, user = plan, plan.folder.user
        self.recipe = read_recipe(Path(plan.folder.work) if plan.snapshot else None, plan.setup)
        given = plan.variables | {
            name: _from_copy(plan, plan.variables[name]) for name in _PATHS & plan.variables.keys()
        }
        settings, self._index_options = indexes.uv_settings(given, with_files=not plan.in_container)
        defaults = {"UV_CACHE_DIR": user.uv_cache, "UV_PYTHON_INSTALL_DIR": user.pythons}
        if "UV_MANAGED_PYTHON" not in plan.variables and "UV_NO_MANAGED_PYTHON" not in plan.variables:
            defaults["UV_PYTHON_PREFERENCE"] = "system"
        self._variables = defaults | given | settings | {"UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
        # The submitter's machine may have named one that is not here.
        if not os.access(os.path.dirname(self._variables["UV_CACHE_DIR"]), os.W_OK) or plan.in_container:
            self._variables["UV_CACHE_DIR"] = user.uv_cache

    def provide_environment(self) -> None:
        plan = self._plan
        text = "\n".join([self.recipe.text, *(self._variables.get(name, "") for name in _PATHS)])
        ingredients = [
            self.recipe.text,
            named_content(Path(plan.directory), text, whole=plan.snapshot),
            plan.image or self._interpreters(),
            {name: value for name, value in self._variables.items() if _AFFECTS_PACKAGES.fullmatch(name)},
            self._index_options,
            # As root, a command may change the container's own files, which no cache keeps.
            plan.top if plan.setup and plan.remaps_root else "",
        ]
        environment = environments.use(plan, ingredients, self._make)
        if (environment / _MADE).exists() and (environment / _MADE_FROM).read_text() != plan.snapshot:
            # As by `make`, from sources that it does not name.
            environment = environments.use(plan, [*ingredients, plan.snapshot], self._make)
        if (environment / _MADE).exists():
            self._add_to_copy(environment / _MADE)

    def list_packages(self) -> None:
        """Of whichever Python the job will find, if any."""
        variables = self._variables
        if self.recipe.package_lists:
            variables = self._inside(Path(self._plan.folder.environment))
        with suppress(OSError, subprocess.SubprocessError), open(self._plan.folder.packages, "wb") as listing:
            command = ["python", "-c", _LIST_PACKAGES]
            self._start(command, variables, listing.fileno(), subprocess.DEVNULL).wait(_LISTING_SECONDS)

    def _make(self, environment: Path) -> None:
        plan, began = self._plan, time.monotonic()
        before = results.stamps(plan.folder.work)
        environment.mkdir()
        with caches.holding(f"{plan.folder.user.uv_cache}.lock", fcntl.LOCK_SH):
            if self.recipe.package_lists:
                self._install_packages(environment)
            for name in ("bin", "lib", "python", "R"):
                (environment / name).mkdir(exist_ok=True)
            if plan.setup:
                self._run("the setup command", [self._shell(), "-e", "-c", plan.setup], self._inside(environment))
        for path in results.changes(plan.folder.work, before):
            (environment / _MADE / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(Path(plan.folder.work, path), environment / _MADE / path, follow_symlinks=False)
        (environment / _MADE_FROM).write_text(plan.snapshot)
        note(plan, f"built in {time.monotonic() - began:.1f} s")

    def _install_packages(self, environment: Path) -> None:
        uv, lists = find_uv_bin(), self.recipe.package_lists
        what = f"building the packages of {' and '.join(lists)}"
        # An image is chosen for what it has installed.
        seeing = ["--system-site-packages"] * self._plan.in_container
        self._run(what, [uv, "venv", *seeing, str(environment)], self._variables)
        if self.recipe.is_locked:
            command = [uv, "sync", "--no-install-project"]
        else:
            command = [uv, "pip", "install", f"--python={environment}", *(f"--requirements={name}" for name in lists)]
            if self.recipe.lists_plain_stoker:
                note(self._plan, "stoker is not installed from an index; `stoker.log` works without it")
                (environment / _EXCLUDED).write_text("stoker\n")
                command.append(f"--excludes={environment / _EXCLUDED}")
        # An editable package would lead back to this job's copy.
        variables = self._inside(environment) | {"UV_PROJECT_ENVIRONMENT": str(environment), "UV_NO_EDITABLE": "1"}
        self._run(what, [*command, *self._index_options], variables)
        for packages in environment.glob("lib/*/site-packages"):
            (packages / "stoker-run.pth").write_text(_FIND_GUEST)

    def _inside(self, environment: Path) -> dict[str, str]:
        """With its real path in place of the run's link to it, which what is built there will outlast."""
        link = self._plan.folder.environment
        variables = {name: value.replace(link, str(environment)) for name, value in self._variables.items()}
        variables |= {SETUP_VARIABLE: str(environment), "PIP_TARGET": f"{environment}/python"}
        variables["PATH"] = f"{environment}/bin:{variables['PATH']}:{os.path.dirname(find_uv_bin())}"
        if self.recipe.package_lists:
            variables["VIRTUAL_ENV"] = str(environment)
            variables.pop("PYTHONHOME", None)
        return variables

    def _add_to_copy(self, made: Path) -> None:
        """As part of the code, not of the results."""
        work, baseline = self._plan.folder.work, results.load_baseline(self._plan) or {}
        paths = [path for path, _ in results.walk(str(made))]
        for path in paths:
            Path(work, path).parent.mkdir(parents=True, exist_ok=True)
            Path(work, path).unlink(missing_ok=True)
            shutil.copy2(made / path, Path(work, path), follow_symlinks=False)
        stamps = results.stamps(work)
        results.save_baseline(self._plan, baseline | {path: stamps[path] for path in paths if path in stamps})

    def _interpreters(self) -> list[object]:
        """An upgrade of one breaks what was built for it."""
        names = ["python", "python3", *["Rscript"] * bool(self._plan.setup)]
        found = filter(None, (shutil.which(name, path=self._variables["PATH"]) for name in names))
        return [(os.path.realpath(path), os.stat(path).st_mtime_ns) for path in found if self._plan.top not in path]

    def _shell(self) -> str:
        has_bash = any(os.path.lexists(f"{self._plan.image}/{folder}/bash") for folder in ("bin", "usr/bin"))
        return "bash" if has_bash else "/bin/sh"

    def _run(self, what: str, command: list[str], variables: Mapping[str, str]) -> None:
        note(self._plan, f"running: {' '.join([os.path.basename(command[0]), *command[1:]])}")
        with open(log_path(self._plan), "a+b", buffering=0) as log:
            start = log.seek(0, os.SEEK_END)
            try:
                status = self._start(command, variables, log.fileno(), log.fileno()).wait()
            except (OSError, subprocess.SubprocessError) as error:
                raise StokerError(
                    f"{what} failed: cannot run {command[0]} in {self._plan.directory}: {error}"
                ) from None
            log.seek(max(start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = log.read()
        if status:
            with suppress(OSError, KeyError), open(self._plan.logs[STDERR], "ab") as errors:
                errors.write(tail)
            how = f"exit status {status}" if status > 0 else f"signal {-status}"
            last_words = " ".join(" ".join(decode(tail).strip().splitlines()[-_CAUSE_LINES:]).split())
            raise StokerError(f"{what} failed with {how}: {last_words[-_CAUSE_CHARACTERS:]}".removesuffix(": "))

    def _start(
        self, command: list[str], variables: Mapping[str, str], out: int, errors: int
    ) -> subprocess.Popen[bytes]:
        plan = self._plan

        def enter() -> None:
            join(Sandbox(plan.namespaces, no_new_privileges=bool(plan.image), as_root=plan.as_root))
            os.chdir(plan.directory if plan.snapshot or os.path.isdir(plan.directory) else "/")

        return subprocess.Popen(
            command, env=variables, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, preexec_fn=enter
        )


def _from_copy(plan: Plan, paths: str) -> str:
    """Those that lead to a part of the snapshot become relative."""

    def relative(path: re.Match[str]) -> str:
        inner = path[0].removeprefix(f"{plan.submit_directory}/")
        return inner if os.path.exists(os.path.join(plan.folder.work, inner)) else path[0]

    return re.sub(r"[^\s,]+", relative, paths)
