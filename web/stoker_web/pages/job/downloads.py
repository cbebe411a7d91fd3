"""Sending a job's file to the browser, to be saved. Whatever it holds, it is never shown in the console's origin."""

import posixpath
from collections.abc import AsyncGenerator
from urllib.parse import quote, unquote_to_bytes, urlencode

from nicegui import app
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from stoker.errors import NotFound, StokerError
from stoker.text import legible
from stoker_web import notices, widgets
from stoker_web.gate import session_of
from stoker_web.jobs import files
from stoker_web.jobs.subject import Subject


def serve_at(path: str) -> None:
    app.add_route(path, _download)


def url(subject: Subject, **what: bytes) -> str:
    """`what` is one of script, log, result and path."""
    return f"{subject.url}/download?{urlencode({kind: as_parameter(name) for kind, name in what.items()})}"


def as_parameter(path: bytes) -> str:
    """A name need not be UTF-8, and a parameter must. `unquote_to_bytes` is the way back."""
    return quote(path, safe="/$ ")


async def _download(request: Request) -> Response:
    try:
        subject = await Subject.named(session_of(request), request.path_params["name"])
        kind, value = next(iter(request.query_params.items()), ("", ""))
        name = f"job-{subject.name}.sh".encode() if kind == "script" else unquote_to_bytes(value)
        content = _content(subject, kind, name)
        # Before the headers, so that a file that cannot be read is an error and not an empty download.
        first = await anext(content, b"")
    except StokerError as error:
        return notices.notice(notices.status_of(error), "This cannot be downloaded", widgets.sentence(error))

    async def whole() -> AsyncGenerator[bytes, None]:
        yield first
        async for data in content:
            yield data

    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(legible(posixpath.basename(name)), safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return StreamingResponse(whole(), headers=headers, media_type="application/octet-stream")


async def _content(subject: Subject, kind: str, name: bytes) -> AsyncGenerator[bytes, None]:
    if kind == "script":
        yield (await subject.cluster.get_script(subject.selector)).content
    elif kind == "path":
        async for data in files.read_file(subject, name):
            yield data
    elif kind == "result":
        async for chunk in files.read_result(subject, name, 0):
            yield chunk.data
    elif kind == "log" and (read := (await files.logs_of(subject)).get(legible(name))):
        async for chunk in read(0):
            yield chunk.data
    else:
        raise NotFound(f"job {subject.name} has no such file")
