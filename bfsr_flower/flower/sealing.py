"""The coordinator's side of the key agreement. It passes the sites' offers on, and holds no secret.

It lies below the study's dialogue, so a checkpoint has no keys and a resumed run makes new ones.
"""

import secrets
from collections.abc import Iterable, Mapping

from ..errors import SiteError
from ..protocol.answers import Offer
from ..protocol.packing import pack
from ..protocol.questions import Propose, Request, Sealed
from ..protocol.secure.keys import check_count

_MOST_AGREEMENTS = 5  # in a row, with no question answered in between


class Sealing:
    def __init__(self) -> None:
        self._number = self._failures = 0
        self._begin()

    def _begin(self) -> None:
        self._nonce, self._offers = secrets.token_bytes(16), tuple[Offer, ...]()
        self.proposal: Request | None = Request(Propose(self._nonce))  # until all have answered it

    def agree(self, offers: Iterable[Offer]) -> None:
        self._offers, self.proposal = tuple(sorted(offers, key=lambda own: own.site)), None
        check_count(len(self._offers))

    def seal(self, request: bytes) -> bytes:
        self._number += 1
        return pack(Sealed(request, self._nonce, self._number, self._offers))

    def answered(self) -> None:
        self._offers, self._failures = (), 0

    def begin_again(self, reasons: Mapping[str, str]) -> str:
        """As these sites ask. Returns a notice."""
        self._failures += 1
        site, reason = min(reasons.items())
        if self._failures > _MOST_AGREEMENTS:
            raise SiteError(f"Site {site!r} keeps asking for new keys: {reason} See its log.")
        self._begin()
        return f"Site {site!r}: {reason} The sites agree on new keys."
