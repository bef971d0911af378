"""A site as a Flower client."""

import errno
import logging
from collections.abc import MutableMapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..errors import BFSRError
from ..protocol.answers import Answer, Refusal, Reply
from ..protocol.packing import digest, pack, unpack
from ..protocol.questions import Request, Sealed
from ..site.audit import AuditLog
from ..site.masking import Identity, Masking, NewKeysNeeded
from ..site.site import Site
from .identities import SimulatedIdentity
from .wire import REPLY_KEY, computing, from_arrays, to_arrays

_log = logging.getLogger(__name__)


@lru_cache(maxsize=1)
def _read_request(data: bytes) -> tuple[Request, Sealed | None]:
    """Sites in one process get the same question, and need decode and compile it only once."""
    message = unpack(data)
    return (unpack(message.request), message) if isinstance(message, Sealed) else (message, None)


def _is_disk_full(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and _is_disk_full(error.__context__)


class BFSRClient(NumPyClient):
    """Both phases carry one packed question and return one packed reply."""

    def __init__(
        self,
        site: Site,
        expected_sites: int = 0,
        audit: AuditLog | None = None,
        identity: Identity | None = None,
        state: MutableMapping[str, Any] | None = None,
    ) -> None:
        """`identity` and `state` are for secure sums. The state must last as long as the run."""
        self._site, self._expected_sites, self._audit = site, expected_sites, audit
        self.has_failed = False  # so that what the site holds in memory may not be on its disk
        identity = identity or SimulatedIdentity(site.name)
        self._masking = Masking(site, identity, {} if state is None else state)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return to_arrays(self.reply(from_arrays(parameters))), 0, {}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        return 0.0, 0, {REPLY_KEY: self.reply(from_arrays(parameters))}

    def reply(self, data: bytes) -> bytes:
        request, sealed, masked, fingerprint = None, None, None, ""
        answer: Answer | Refusal
        try:
            with computing():
                request, sealed = _read_request(data)
                if sealed:
                    answer, masked = self._masking.answer_sealed(sealed, request, data)
                else:
                    answer = self._masking.answer_plainly(request)
                fingerprint = self._site.fingerprint(secure=bool(sealed))
        except NewKeysNeeded as error:
            answer = Refusal(str(error), is_input_error=True, wants_keys=True)
        except BFSRError as error:
            answer = self._failure(error) if _is_disk_full(error) else Refusal(str(error), True)
        except Exception as error:
            answer = self._failure(error)
        reply = Reply(self._site.name, answer, self._expected_sites, digest(data), fingerprint)
        try:
            packed = pack(replace(reply, answer=masked or answer))
            if self._audit:
                self._audit.record(request, reply, len(packed), secure=bool(sealed))
        except Exception as error:  # what is not on record does not leave
            return pack(replace(reply, answer=self._failure(error), fingerprint=""))
        return packed

    def _failure(self, error: Exception) -> Refusal:
        """The text of an unforeseen error could hold a row's value, so it stays here."""
        _log.error("Site %r failed", self._site.name, exc_info=error)
        self.has_failed = True
        if _is_disk_full(error):
            return Refusal("Its disk is full.", is_input_error=False, may_pass=True)
        return Refusal(type(error).__name__, is_input_error=False)
