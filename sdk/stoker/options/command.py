"""Reading a command line by the rules of getopt_long, which Slurm's users rely on."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from stoker import hostlist
from stoker.errors import StokerError
from stoker.options.help import help_text, usage_text
from stoker.options.option import Option
from stoker.spelling import nearest, quoted

# The release whose behaviour Stoker follows. Clients parse it to choose their options.
SLURM_VERSION = "25.11.0"

_FALSE = ("0", "no", "false")

Settings = TypeVar("Settings")


class Answer(Exception):
    """The command line asked for a text, not for work: print it on stdout and exit with 0."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text


class Use(NamedTuple):
    """One occurrence of an option."""

    option: Option
    value: str
    # Where it comes from, unless that is the command line.
    variable: str = ""
    line: int = 0

    @property
    def origin(self) -> str:
        return f"line {self.line}" if self.line else self.variable


@dataclass(frozen=True)
class Command(Generic[Settings]):
    name: str
    summary: str
    # What follows the options, for the usage line: "SCRIPT [ARGUMENT...]".
    operands: str
    new_settings: Callable[[], Settings]
    declared: Sequence[Option]
    # Whether the first operand ends the options, because what follows is another program's.
    runs_program: bool = False
    # The exit status for a bad command line.
    exit_status: int = 1
    # Ends --help.
    epilogue: str = ""

    @cached_property
    def options(self) -> list[Option]:
        """Those declared, and those that every command has, under the short names that are still free."""
        taken = {name for option in self.declared for name in option.names}

        def answer(names: str, help: str, text: Callable[[], str]) -> Option:
            def give(settings: object, value: str) -> None:
                raise Answer(text())

            return Option(" ".join(name for name in names.split() if name not in taken), help, give)

        return [
            *self.declared,
            answer("-h --help", "Print the options and what they do", self.help),
            answer("--usage", "Print the options in brief", self.usage),
            answer("-V --version", "Print the Slurm release that is followed", lambda: f"slurm {SLURM_VERSION}\n"),
        ]

    def help(self) -> str:
        return help_text(f"{self.name} [OPTION...] {self.operands}", self.summary, self.options, self.epilogue)

    def usage(self) -> str:
        return usage_text(self.name, self.options, self.operands)

    def parse(self, arguments: Iterable[str], environ: Mapping[str, str]) -> tuple[Settings, list[str]]:
        """The settings and the operands. The command line beats variables, and a later option an earlier."""
        uses, operands = self.scan(arguments)
        settings = self.new_settings()
        self.apply(settings, [*self.from_variables(environ), *uses])
        return settings, operands

    def scan(self, arguments: Iterable[str]) -> tuple[list[Use], list[str]]:
        """Tell options from operands, without looking at any value."""
        uses: list[Use] = []
        operands: list[str] = []
        words = iter(arguments)
        for word in words:
            if word == "--":
                break
            if word.startswith("-") and word != "-":
                uses += self.scan_option(word, words)
            else:
                operands.append(word)
                if self.runs_program:
                    break
        return uses, [*operands, *words]

    def scan_option(self, word: str, words: Iterator[str]) -> Iterable[Use]:
        """What one word that starts with a dash holds. It may take the next of `words` as a value."""
        return [self._scan_long(word, words)] if word.startswith("--") else self._scan_short(word, words)

    def from_variables(self, environ: Mapping[str, str]) -> list[Use]:
        uses = []
        for variable, option in self._by_variable.items():
            if (value := environ.get(variable)) is None:
                continue
            if option.placeholder and (value or not option.needs_value):
                uses.append(Use(option, value, variable))
            elif not option.placeholder and value.lower() not in _FALSE:
                uses.append(Use(option, "", variable))
            elif opposite := self._by_denial.get(variable):
                uses.append(Use(opposite, "", variable))
        return uses

    @hostlist.rationed()
    def apply(self, settings: Settings, uses: Iterable[Use]) -> None:
        for use in uses:
            try:
                use.option.action(settings, use.value)
            except StokerError as error:
                option = use.option
                complaint = option.complaint.format(name=option.name)
                message = ": ".join(filter(None, (use.origin, complaint, str(error))))
                raise StokerError(message, exit_status=option.exit_status or self.exit_status) from None

    @cached_property
    def by_name(self) -> dict[str, Option]:
        return {name: option for option in self.options for name in option.names}

    @cached_property
    def _by_variable(self) -> dict[str, Option]:
        return {variable: option for option in self.options for variable in option.variables.split()}

    @cached_property
    def _by_denial(self) -> dict[str, Option]:
        return {variable: option for option in self.options for variable in option.denials.split()}

    def _scan_long(self, word: str, words: Iterator[str]) -> Use:
        name, equals, value = word.partition("=")
        option = self.by_name.get(name) or self._complete(name)
        if equals and not option.placeholder:
            raise self._misuse(f"option '{option.name}' doesn't allow an argument")
        return Use(option, self._next_value(option, words) if option.needs_value and not equals else value)

    def _scan_short(self, word: str, words: Iterator[str]) -> Iterator[Use]:
        for position, letter in enumerate(word[1:], start=2):
            if not (option := self.by_name.get(f"-{letter}")):
                raise self._misuse(f"invalid option -- {quoted(letter)}; {self._advice(f'-{word}')}")
            if option.placeholder:
                yield Use(option, word[position:] or (self._next_value(option, words) if option.needs_value else ""))
                return
            yield Use(option, "")

    def _next_value(self, option: Option, words: Iterator[str]) -> str:
        if (value := next(words, None)) is None:
            raise self._misuse(f"option '{option.name}' requires an argument, as in {option.name}{option.placeholder}")
        return value

    def _complete(self, prefix: str) -> Option:
        matches = {option: name for name, option in self.by_name.items() if name.startswith(prefix)}
        if not matches:
            raise self._misuse(f"unrecognized option {quoted(prefix)}; {self._advice(prefix)}")
        if len(matches) > 1:
            raise self._misuse(f"option '{prefix}' is ambiguous; it could be {', '.join(sorted(matches.values()))}")
        return next(iter(matches))

    def _advice(self, word: str) -> str:
        guess = nearest(word.partition("=")[0].lstrip("-"), (name[2:] for name in self.by_name if len(name) > 2))
        return f"did you mean --{guess}?" if guess else f"see {self.name} --help"

    def _misuse(self, message: str) -> StokerError:
        return StokerError(message, exit_status=self.exit_status)
