"""The manual names only what exists, and leaves out no page, command or key."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from stoker.config import keys, toml
from stoker.options.catalog import COMMANDS
from stoker.options.job import SBATCH
from stoker_cli.admin import run_options, sweep
from stoker_cli.admin.app import build_app

CHECKOUT = Path(__file__).parents[2]
PAGES = {
    page: page.read_text()
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/*.md", "tests/*/README.md")
    for page in sorted(CHECKOUT.glob(pattern))
}
MANUAL = "\n".join(PAGES.values())
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SLURM_OPTIONS = {command.name: set(command.by_name) for command in COMMANDS}


def prose(text):
    return BLOCK.sub("", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(text):
    """What a reader may type: lines of shell, those behind a prompt, and code within sentences."""
    for language, block in BLOCK.findall(text):
        prompt = "" if language in ("sh", "bash") else "$ "
        lines = block.replace("\\\n", "").replace("#SBATCH", "sbatch").replace("#STOKER", "sbatch").splitlines()
        yield from (line.removeprefix(prompt) for line in lines if line.startswith(prompt))
    yield from re.findall(r"`([^`]+)`", prose(text))


@pytest.fixture(scope="module")
def options():
    """The long options of each command."""
    found = dict(SLURM_OPTIONS)

    def add(name, command):
        found[name] = {"--help", *(each for param in command.params for each in (*param.opts, *param.secondary_opts))}
        for word, subcommand in getattr(command, "commands", {}).items():
            add(f"{name} {word}", subcommand)

    add("stoker", get_command(build_app()))
    found["stoker train"] = {*SBATCH.by_name, *(option.name for option in run_options.SHOWN)}
    found["stoker sweep"] = found["stoker train"] | {option.name for option in sweep._OPTIONS}
    return found


def test_every_link_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(text)):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = PAGES[CHECKOUT / "README.md"]
    assert not [page.name for page in CHECKOUT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_every_command_and_option_that_is_named_exists(options):
    unknown = []
    for page, text in PAGES.items():
        for line in command_lines(text):
            words = re.split(r" -- | # | \| | && ", line.removeprefix("deploy/install "))[0].split()
            if not words or words[0] not in options:
                continue
            name = words.pop(0)
            while words and words[0].isalpha() and any(other.startswith(f"{name} ") for other in options):
                name += f" {words.pop(0)}"
            named = set(re.findall(r"(?<![\w-])--[a-zA-Z][\w-]*", " ".join(words)))
            if name not in options or named - options[name]:
                unknown.append(f"{page.name}: {line}")
    assert not unknown


def test_every_command_is_in_the_manual(options):
    def is_named(name):
        """A subcommand may follow its group, as in "`stoker workspace list`, `show NAME`"."""
        group, _, last = name.rpartition(" ")
        return name in MANUAL or (" " in group and re.search(rf"{group}\b.*[`|]{last}\b", MANUAL))

    assert not [name for name in options if not is_named(name)]


def test_every_key_of_the_configuration_is_in_the_manual():
    tables = [table for table in vars(keys).values() if isinstance(table, dict)]
    names = {name for table in tables for name, key in table.items() if isinstance(key, keys.Key)}
    assert "kill_wait" in names
    assert not [name for name in names if f"`{name}`" not in MANUAL]


def test_every_sample_of_the_configuration_is_valid():
    samples = [block for language, block in BLOCK.findall(MANUAL) if language == "toml"]
    assert samples
    for sample in samples:
        toml.parse(sample)
