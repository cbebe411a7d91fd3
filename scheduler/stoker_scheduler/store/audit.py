"""Reading the audit log, on a connection of its own."""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from stoker_protos.access_pb2 import AuditEntry, AuditPage, AuditQuery
from stoker_scheduler.store.database import Store

_PAGE_ENTRIES = 1000
_MATCHING = "FROM audit WHERE at >= :since AND (:everyone OR user IN (SELECT value FROM json_each(:users)))"
_LATEST = f"SELECT record FROM (SELECT id, record {_MATCHING} ORDER BY id DESC LIMIT :latest) AS latest ORDER BY id"


def read_audit(store: Store, query: AuditQuery) -> Iterator[AuditPage]:
    """Use it from one thread at a time."""
    values = {
        "since": query.since,
        "everyone": not query.users,
        "users": json.dumps(list(query.users)),
        "latest": query.latest,
    }
    with closing(store.snapshot()) as sql:
        rows = sql.stream(_LATEST if query.latest else f"SELECT record {_MATCHING} ORDER BY id", values)
        while page := list(islice(rows, _PAGE_ENTRIES)):
            yield AuditPage(entries=(AuditEntry.FromString(record) for (record,) in page))
