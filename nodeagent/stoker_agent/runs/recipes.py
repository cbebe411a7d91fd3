"""What a run's environment is made from, and the name by which an equal one is found again."""

import hashlib
import json
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker_agent.runs import results

REQUIREMENTS, PROJECT, LOCK = "requirements.txt", "pyproject.toml", "uv.lock"
# Tools read these without being told to.
_IMPLIED_BY_PACKAGES, _IMPLIED_BY_SETUP = ("uv.toml", ".python-version"), ("DESCRIPTION", "renv.lock", "Project.toml")
# These may name further files.
_LISTS = (".txt", ".in", ".sh", ".r", ".yml", ".yaml")
_LONGEST_LIST_BYTES = 1 << 20
_WORD = re.compile(r"[\w./+@-]+")
_COMMENT = re.compile(r"(^|\s)#.*")
# By its name alone, or as `pip freeze` lists what was installed from a folder.
_PLAIN_STOKER = re.compile(r'(^|")stoker *($|[=<>~!;]|"[],]|@ *file:)', re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    # The files that list its packages; none for a run that uses the Python that it finds.
    package_lists: list[str]
    # All that says what is installed, as text.
    text: str
    # Its lists ask for Stoker, and do not say where from. What an index has under that name may be anyone's.
    lists_plain_stoker: bool

    @property
    def is_locked(self) -> bool:
        return LOCK in self.package_lists


def read_recipe(directory: Path | None, setup: str) -> Recipe:
    """Packages are built only from a snapshot, whose copy is `directory`."""
    lists, texts = [], [setup, *(_IMPLIED_BY_SETUP if setup else ())]
    listed = ""
    if directory and (project := _project_text(directory / PROJECT)):
        lists += [PROJECT, LOCK] if (directory / LOCK).is_file() else [PROJECT]
        texts += [project, *lists[1:]]
        # Unless it is a key of tool.uv.sources.
        listed = "" if '"stoker": ' in project else project
    if directory and LOCK not in lists and (lines := _COMMENT.sub("", _text_of(directory / REQUIREMENTS)).strip()):
        lists.append(REQUIREMENTS)
        texts.append(REQUIREMENTS)
        listed = "\n".join([listed, *lines.splitlines()])
    text = "\n".join([*texts, *(_IMPLIED_BY_PACKAGES if lists else ())])
    return Recipe(lists, text, bool(_PLAIN_STOKER.search(listed)))


def named_content(directory: Path, text: str, whole: str) -> dict[str, str]:
    """The digest of each file below `directory` that the text names, at first hand or not. "." has `whole`."""
    digests: dict[str, str] = {}
    unread = [(text, "")]
    while unread:
        text, beside = unread.pop()
        words = {word.removeprefix("-r").removeprefix("-c") for word in _WORD.findall(_COMMENT.sub("", text))}
        for name in {os.path.normpath(os.path.join(folder, word)) for word in words if word for folder in ("", beside)}:
            path = directory / name
            if name in digests or name.startswith(("/", "..")) or not os.path.exists(path):
                continue
            digests[name] = whole if name == "." else _digest(path)
            if name.lower().endswith(_LISTS):
                unread.append((_text_of(path), os.path.dirname(name)))
    return digests


def _project_text(path: Path) -> str:
    """Empty if it has no dependencies. Other tools' settings are left out, so that changing them builds nothing."""
    try:
        document = tomllib.loads(_text_of(path))
        project, tools = document.get("project", {}), document.get("tool", {})
        poetry = tools.get("poetry", {}).get("dependencies", {})
        is_dynamic = "dependencies" in project.get("dynamic", ())
        if not (project.get("dependencies") or is_dynamic or poetry.keys() - {"python"}):
            return ""
        parts = [project.get(key) for key in ("dependencies", "optional-dependencies", "requires-python")]
        dynamic = tools.get("setuptools", {}).get("dynamic") if is_dynamic else None
    except tomllib.TOMLDecodeError as error:
        raise StokerError(f"cannot read {PROJECT}: {error}") from None
    except (AttributeError, TypeError, RecursionError):
        raise StokerError(f"cannot read {PROJECT}: [project] and [tool] must be tables") from None
    text = json.dumps([*parts, document.get("dependency-groups"), tools.get("uv"), poetry, dynamic], default=str)
    return f"{text} {PROJECT} setup.py setup.cfg" if is_dynamic else text


def _text_of(path: Path) -> str:
    """PowerShell's `pip freeze > requirements.txt` writes UTF-16."""
    with suppress(OSError):
        if path.is_file():
            with open(path, "rb") as file:
                data = file.read(_LONGEST_LIST_BYTES)
            return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return ""


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    files = (
        sorted((name, entry.path) for name, entry in results.walk(str(path))) if path.is_dir() else [("", str(path))]
    )
    for name, location in files:
        with suppress(OSError):
            if os.path.isfile(location):
                with open(location, "rb") as file:
                    digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
