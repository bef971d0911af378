"""A packed message as the content of a Flower message, with its sender's version.

Flower moves each record, array and chunk in a call of its own, so a message is one `ConfigRecord`.
Flower does not cut those into chunks, so a very large message is cut here.
"""

from collections.abc import Iterable
from typing import Any

from flwr.app import ConfigRecord, RecordDict

from ..protocol.packing import package_version

_PART = 8 * 2**20  # bytes; well under nginx's limit on a request, and soon sent again after a cut


def wrap(message: bytes) -> RecordDict:
    starts = range(0, len(message) or 1, _PART)
    return gather(
        ConfigRecord({"version": package_version(), "at": at, "part": message[at : at + _PART]})
        for at in starts
    )


def gather(records: Iterable[ConfigRecord]) -> RecordDict:
    return RecordDict({str(i): record for i, record in enumerate(records)})


def unwrap(content: RecordDict) -> tuple[str, bytes]:
    """The sender's version and the message. What is no envelope holds an empty one."""
    records: list[Any] = [*content.config_records.values()]
    try:
        records.sort(key=lambda record: record["at"])
        return str(records[0]["version"]), b"".join(record["part"] for record in records)
    except (LookupError, TypeError):
        return "unknown", b""


def version_mismatch(coordinator: str, site: str) -> str:
    return (
        f"The coordinator has version {coordinator} of bfsr-flower, and the site has {site}. "
        "Install the same version at both."
    )
