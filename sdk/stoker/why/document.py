"""An explanation as JSON."""

from typing import Any

from google.protobuf.json_format import MessageToDict

from stoker_protos.why_pb2 import Explanation


def document(answer: Explanation) -> dict[str, Any]:
    """With the names of why.proto. Empty lists and zeros are there too; only a part that does not apply is not."""
    return MessageToDict(answer, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
