"""Where a user gets packages from. uv knows nothing of pip's settings, so they are put in its terms."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress

# Each of pip's settings, with uv's variables for it and what separates their items.
_VARIABLES = {
    "index-url": (("UV_INDEX_URL", "UV_DEFAULT_INDEX"), " "),
    "extra-index-url": (("UV_EXTRA_INDEX_URL", "UV_INDEX"), " "),
    "find-links": (("UV_FIND_LINKS",), ","),
    "trusted-host": (("UV_INSECURE_HOST",), " "),
    "constraint": (("UV_CONSTRAINT",), " "),
    "cert": (("SSL_CERT_FILE",), " "),
}
_TRUE = ("1", "true", "yes", "on")


def uv_settings(variables: Mapping[str, str], *, with_files: bool) -> tuple[dict[str, str], list[str]]:
    """Variables and options to add. What the user has told uv itself wins."""
    pip = _pip_files(variables) if with_files else {}
    pip |= {name[4:].lower().replace("_", "-"): value for name, value in variables.items() if name.startswith("PIP_")}
    added = {}
    for setting, (names, separator) in _VARIABLES.items():
        # pip passes over a folder that is not there, such as one on the submitter's machine. uv would fail.
        items = [item for item in pip.get(setting, "").split() if _may_exist(item)]
        if items and not any(variables.get(name) for name in names):
            added[names[0]] = separator.join(items)
    if "UV_EXTRA_INDEX_URL" in added and "UV_INDEX_STRATEGY" not in variables:
        # As pip chooses.
        added["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    is_offline = pip.get("no-index", "").lower() in _TRUE or variables.get("UV_NO_INDEX", "").lower() in _TRUE
    return added, ["--no-index"] * is_offline + ["--prerelease=allow"] * (pip.get("pre", "").lower() in _TRUE)


def _may_exist(item: str) -> bool:
    path = item.removeprefix("file://")
    return not path.startswith("/") or os.path.exists(path)


def _pip_files(variables: Mapping[str, str]) -> dict[str, str]:
    chosen, home = variables.get("PIP_CONFIG_FILE", ""), variables.get("HOME", "/")
    if chosen == os.devnull:
        return {}
    own = f"{variables.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pip/pip.conf"
    parser = configparser.RawConfigParser()
    for path in ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", f"{home}/.pip/pip.conf", own, chosen):
        with suppress(configparser.Error, ValueError):
            parser.read(path, encoding="utf-8-sig")
    sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
    return {name.replace("_", "-"): value for section in sections for name, value in section.items()}
