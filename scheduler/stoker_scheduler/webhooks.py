"""Calling a webhook with a verdict."""

import html
import json
import urllib.request
from datetime import tzinfo
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError

import stoker
from stoker.config.model import WebhookConfig
from stoker.why import text
from stoker.why.document import document
from stoker_protos.why_pb2 import Explanation

_TIMEOUT_SECONDS = 10


class Undelivered(Exception):
    """Its text never has the URL, which is often the secret."""

    def __init__(self, cause: str, may_pass: bool) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The verdict goes where the admin has said, and nowhere else."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def payload(webhook: WebhookConfig, cluster_name: str, answer: Explanation, zone: tzinfo) -> bytes:
    """`text` is what Slack and Mattermost show; it cannot leave its code block, or mention anyone."""
    if not webhook.with_output:
        _drop_output(answer)
    shown = html.escape(text.plain(answer, zone), quote=False).replace("```", "'''")
    return json.dumps({"text": f"```\n{shown}```", "cluster": cluster_name, "explanation": document(answer)}).encode()


def post(webhook: WebhookConfig, body: bytes) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": f"stoker/{stoker.__version__}"}
    request = urllib.request.Request(webhook.url, body, headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as refusal:
        refusal.close()
        may_pass = refusal.code >= HTTPStatus.INTERNAL_SERVER_ERROR or refusal.code == HTTPStatus.TOO_MANY_REQUESTS
        raise Undelivered(f"it answered with status {refusal.code}", may_pass) from None
    except OSError as error:
        raise Undelivered(str(getattr(error, "reason", error)), may_pass=True) from None
    except (HTTPException, ValueError):
        raise Undelivered("it does not speak HTTP", may_pass=False) from None


def _drop_output(answer: Explanation) -> None:
    if answer.HasField("failure"):
        del answer.failure.lines[:]
    kept = [event for event in answer.timeline if event.kind != "stacks"]
    del answer.timeline[:]
    answer.timeline.extend(kept)
    for part in ("previous", "example"):
        if answer.HasField(part):
            _drop_output(getattr(answer, part))
