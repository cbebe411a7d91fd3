"""YAML and JSON as a tree that knows its lines, and in which every value is the text that was written.

Nothing is made a number or a truth value here, so 1e-4, no, 010 and 1:30:00 reach a program as they are.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import yaml

from stoker.errors import StokerError
from stoker.spelling import quoted

MAX_DEPTH = 32
# With aliases counted as what they stand for.
MAX_VALUES = 20_000

_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|[^\s,:\[\]{}]+|[\[\]{}\n]')
_JSON_BRACKETS: dict[str, Callable[[], yaml.Event]] = {
    "{": lambda: yaml.MappingStartEvent(None, None, True),
    "[": lambda: yaml.SequenceStartEvent(None, None, True),
    "}": yaml.MappingEndEvent,
    "]": yaml.SequenceEndEvent,
}
_LAYOUT_OF_LINE = re.compile(r"^[ \t]*+(?:-[ \t]++)*+(?:[\w$.-]++[ \t]*+:[ \t]++)?|\t++(?=#|$)", re.MULTILINE)
_CURLY = re.compile("[\u201c-\u201e](.*)[\u201c-\u201e]|[\u2018-\u201a](.*)[\u2018-\u201a]", re.DOTALL)


@dataclass
class Value:
    line: int
    # One of these three.
    text: str | None = None
    items: list["Value"] | None = None
    pairs: list[tuple["Value", "Value"]] | None = None
    is_null: bool = False

    def error(self, message: str) -> StokerError:
        return _error(self.line, message)


@dataclass
class _Open:
    """A list or mapping whose end has not come yet."""

    event: yaml.CollectionStartEvent
    line: int
    values_before: int
    members: list[Value] = field(default_factory=list)


def parse(text: str, is_json: bool) -> Value:
    if undecoded := re.search("[\udc80-\udcff]", text):
        raise _error(text.count("\n", 0, undecoded.start()) + 1, "this is not UTF-8; save the file as that")
    if is_json:
        return _build(_json_events(text))
    try:
        return _build(_yaml_events(text))
    except StokerError:
        # Where some lines begin with tabs and others with spaces, only their author knows what lines up.
        if "\t" not in text or (re.search("^ ", text, re.MULTILINE) and re.search("^ *\t.*\\S", text, re.MULTILINE)):
            raise
        return _build(_yaml_events(_LAYOUT_OF_LINE.sub(lambda layout: layout[0].replace("\t", "  "), text)))


def _yaml_events(text: str) -> Iterator[tuple[int, yaml.Event]]:
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            yield (event.start_mark.line + 1 if event.start_mark else 1), event
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _error(line, "there is a control character here; take it out") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = mark.line + 1 if mark else 1
        if mark and text[mark.index : mark.index + 1] == "\t":
            raise _error(line, "YAML allows no tab here; use spaces") from None
        begun = error.context_mark.line + 1 if error.context_mark else line
        context = f" ({error.context} that begins on line {begun})" if begun != line else ""
        raise _error(line, f"{error.problem}{context}; check the indentation, and quote odd values") from None
    except (ValueError, OverflowError):
        raise StokerError("an escape between double quotes stands for no character") from None


def _json_events(text: str) -> Iterator[tuple[int, yaml.Event]]:
    """Python's parser checks the text, but would keep neither lines, repeated keys nor the spelling of numbers."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        advice = "look for a missing or extra comma, a comment, or quotes that are not straight and double"
        raise _error(error.lineno, f"this is not JSON ({error.msg}, column {error.colno}); {advice}") from None
    except RecursionError:
        raise _error(1, f"values may be nested at most {MAX_DEPTH} deep") from None
    line = 1
    for token in _JSON_TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token in _JSON_BRACKETS:
            yield line, _JSON_BRACKETS[token]()
        elif token.startswith('"'):
            yield line, yaml.ScalarEvent(None, None, (False, True), json.loads(token), style='"')
        else:
            yield line, yaml.ScalarEvent(None, None, (True, False), token)


def _build(events: Iterable[tuple[int, yaml.Event]]) -> Value:
    documents: list[Value] = []
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[Value, int]] = {}
    count = 0
    for line, event in events:
        if (tag := getattr(event, "tag", None)) and not re.fullmatch(r"tag:yaml.org,2002:\w+", tag):
            raise _error(line, f"YAML takes {quoted(tag)} for a tag; put the value in quotes")
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event, line, count))
            if len(stack) > MAX_DEPTH:
                raise _error(line, f"values may be nested at most {MAX_DEPTH} deep")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value, count = _closed(closed), count + 1
            anchors[closed.event.anchor] = value, count - closed.values_before
        elif isinstance(event, yaml.ScalarEvent):
            value, count = _scalar(line, event), count + 1
            anchors[event.anchor] = value, 1 + len(event.value) // 64
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _error(line, f"*{event.anchor} refers to no anchor before it; put the value in quotes")
            value, size = anchors[event.anchor]
            count += size
        else:
            continue
        if count > MAX_VALUES:
            raise _error(line, f"the file passes the limit of {MAX_VALUES} values, counting what aliases stand for")
        (stack[-1].members if stack else documents).append(value)
    documents = [document for document in documents if not document.is_null]
    if not documents:
        raise StokerError("it is empty; a job file needs at least a line such as `command: train.py`")
    if len(documents) > 1:
        raise documents[1].error("a second document begins here; a job file describes one run")
    return documents[0]


def _scalar(line: int, event: yaml.ScalarEvent) -> Value:
    is_plain, text = not event.style, event.value
    if re.search("[\0\ud800-\udfff]", text):
        raise _error(line, "an escape here stands for no character that a program can be given")
    if is_plain and (curly := _CURLY.fullmatch(text)):
        return Value(line, curly[curly.lastindex or 0])
    return Value(line, text, is_null=is_plain and text in _NULLS)


def _closed(collection: _Open) -> Value:
    members = collection.members
    if isinstance(collection.event, yaml.SequenceStartEvent):
        return Value(collection.line, items=members)
    pairs = list(zip(members[::2], members[1::2], strict=True))
    if odd := next((key for key, _ in pairs if key.text is None), None):
        raise odd.error("a key must be a word; put a value that has braces in quotes")
    own = [pair for pair in pairs if pair[0].text != "<<"]
    taken = {key.text for key, _ in own}
    merged = []
    for source in (part for key, value in pairs if key.text == "<<" for part in value.items or [value]):
        if source.pairs is None:
            raise source.error("<< takes a mapping, or a list of them")
        merged += [pair for pair in source.pairs if pair[0].text not in taken]
        taken |= {key.text for key, _ in source.pairs}
    return Value(collection.line, pairs=[*merged, *own])


def _error(line: int, message: str) -> StokerError:
    return StokerError(f"line {line}: {message}")
