"""A site's side of secure sums: its keys for one run, what it will answer, and its masks."""

import hashlib
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from ..errors import BFSRError
from ..protocol import questions as q
from ..protocol.answers import Answer, Bundled, Curvatures, Masked, Offer
from ..protocol.packing import pack, unpack
from ..protocol.secure import keys
from ..protocol.secure.sums import write
from ..protocol.secure.words import Writer, added
from .shares import sets_apart
from .site import Site

_NO_KEYS = "It has no keys for this run, as after a restart."
_PIN = "Its administrator confirms a roster with `bfsr site pin`."


class NewKeysNeeded(Exception):
    """The site could answer after another key agreement."""


def _hashed(*parts: bytes) -> bytes:
    return hashlib.sha256(pack(parts)).digest()


class Masking:
    """`state` holds the run's secrets, and stays at the site. Once it is lost, so are the masks."""

    def __init__(
        self, site: Site, identity: Callable[[], keys.Identity], state: MutableMapping[str, Any]
    ) -> None:
        self._site, self._identity, self._state = site, identity, state

    def answer_plainly(self, request: q.Request) -> Answer:
        """To a request that is not sealed."""
        if isinstance(request.question, q.Propose):
            return self._offer(request.question.nonce)
        if self._site.policy and self._site.policy.require_secure_sums:
            raise BFSRError("Its policy requires secure sums. Set privacy.secure_sums=true.")
        return self._site.answer(request)

    def answer_sealed(
        self, sealed: q.Sealed, request: q.Request, message: bytes
    ) -> tuple[Answer, Answer]:
        """The answer, and what leaves in its place. `message` is the packed form of `sealed`."""
        state, site = self._state, self._site
        if state.get("nonce") != sealed.nonce:
            raise NewKeysNeeded(_NO_KEYS)
        if sealed.offers:
            self._accept(sealed.offers)
        if "agreement" not in state:
            raise NewKeysNeeded(_NO_KEYS)
        pairs, withholds, transcript = unpack(state["agreement"])
        for part in self._parts(request):
            self._check(part, withholds)
        answer = site.answer(request, secure=True, withholds=withholds)
        rows = site.rows.secret if site.rows else b""
        if site.rows and not self._is_as_before(pack((site.rows.encoding,)), rows):
            raise BFSRError(
                "Its rows have changed since the run began. Restore its file and resume, or start "
                "afresh."
            )
        occasion, content = _hashed(transcript, message), _hashed(rows, pack((answer,)))
        if not self._is_as_before(occasion, content):
            raise NewKeysNeeded("It would give another answer than before, under the same mask.")

        def masked(asked: q.Request, own: Any, place: tuple[int, ...]) -> Any:
            if isinstance(bundle := asked.question, q.Bundle):
                parts = enumerate(zip(bundle.parts, own.parts, strict=True))
                return Bundled(tuple(a and masked(r, a, (*place, i)) for i, (r, a) in parts))
            if not isinstance(asked.question, q.Summable):
                return own
            here = pack((occasion, place))
            # The dither follows from the rows and the answer, so one seed gives one result.
            writer = Writer(keys.stream(state["secret"], here), keys.stream(content, pack(place)))
            size = len(words := write(writer, asked, own))
            masks = {name: keys.stream(secret, here) for name, secret in pairs}
            plus = (mask(size) for name, mask in masks.items() if site.name < name)
            minus = (mask(size) for name, mask in masks.items() if site.name > name)
            levels = own.levels if isinstance(own, Curvatures) else ()
            return Masked(added([words, *plus], minus, size), levels)

        return answer, masked(request, answer, ())

    def _is_as_before(self, subject: bytes, value: bytes) -> bool:
        return bool(self._state.setdefault(_hashed(subject).hex(), value) == value)

    def _offer(self, nonce: bytes) -> Offer:
        """The same key again, if the coordinator has only missed the reply."""
        identity, site = self._identity(), self._site
        keys.check_count(len(identity.members.names))
        if self._state.get("nonce") != nonce:
            self._state.clear()
            self._state.update(nonce=nonce, secret=keys.new_secret())
        return identity.offer(site.name, self._state["secret"], nonce, site.withholds)

    def _accept(self, offers: tuple[Offer, ...]) -> None:
        """Only its neighbours' keys go into a site's masks, so it checks only their signatures."""
        members, name, state = self._identity().members, self._site.name, self._state
        if (names := [own.site for own in offers]) != members.names:
            odd = ", ".join(map(repr, sorted({*names} ^ {*members.names}) or names))
            raise BFSRError(f"The run's sites differ from its pinned roster, in {odd}. {_PIN}")
        by_name, neighbours = {own.site: own for own in offers}, members.neighbours(name)
        for own in offers:
            if own.roster != members.fingerprint:
                raise BFSRError(f"It has pinned another roster than {own.site!r} has. {_PIN}")
        for other in name, *neighbours:
            if not members.has_signed(by_name[other], state["nonce"]):
                raise BFSRError(
                    f"The key that it was sent for {other!r} is not signed with that site's node "
                    "key. Someone may have swapped it."
                )
        if by_name[name].key != keys.public_key(state["secret"]):
            raise NewKeysNeeded(_NO_KEYS)
        pairs = tuple((n, keys.shared_secret(state["secret"], by_name[n].key)) for n in neighbours)
        agreement = pack((pairs, any(own.withholds for own in offers), keys.transcript(offers)))
        if state.setdefault("agreement", agreement) != agreement:
            raise BFSRError("It was sent other keys than earlier in this run.")

    def _parts(self, request: q.Request) -> Iterator[q.Request]:
        if isinstance(bundle := request.question, q.Bundle):
            for part in filter(None, bundle.parts_for(self._site.name)):
                yield from self._parts(part)
        else:
            yield request

    def _check(self, request: q.Request, withholds: bool) -> None:
        if reason := sets_apart(request, withholds):
            raise BFSRError(reason)
        question = request.question
        gives_own = isinstance(question, q.Validate) and question.own and not withholds
        if gives_own and not self._is_as_before(b"own figures", _hashed(pack(request))):
            raise BFSRError("Under secure sums it gives its own figures for one formula only.")
