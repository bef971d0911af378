"""A site's side of secure sums: its keys for one run, what it will answer, and its masks."""

import hashlib
from collections.abc import Iterator, MutableMapping
from typing import Any, Protocol

from cryptography.hazmat.primitives.asymmetric import ec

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
_NO_PLAIN_SEARCH = (
    "It has pinned a roster, and so answers a search only under secure sums. Those need three "
    "sites and the method 'exact', and privacy.secure_sums must not be false. To allow a search "
    "without them, its administrator sets `require_secure_sums = false` in its policy."
)


class NewKeysNeeded(Exception):
    """The site could answer after another key agreement."""


class Identity(Protocol):
    """A site's node key, and the roster that it has pinned."""

    @property
    def has_pinned(self) -> bool: ...

    def node_key(self) -> ec.EllipticCurvePrivateKey: ...

    def admit(self, members: keys.Members) -> None:
        """Raises a `BFSRError` unless the site may share masks with these."""


def _hashed(*parts: bytes) -> bytes:
    return hashlib.sha256(pack(parts)).digest()


class Masking:
    """`state` holds the run's secrets, and stays at the site. Once it is lost, so are the masks."""

    def __init__(self, site: Site, identity: Identity, state: MutableMapping[str, Any]) -> None:
        self._site, self._identity, self._state = site, identity, state

    def answer_plainly(self, request: q.Request) -> Answer:
        """To a request that is not sealed."""
        if isinstance(request.question, q.Propose):
            return self._offer(request.question.nonce)
        required = self._site.policy.require_secure_sums if self._site.policy else False
        if required:
            raise BFSRError(
                "Its policy requires secure sums (require_secure_sums). Those need three sites and "
                "the method 'exact'. Set privacy.secure_sums=true."
            )
        if required is None and request.subject.searching and self._identity.has_pinned:
            raise BFSRError(_NO_PLAIN_SEARCH)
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
        key, site = self._identity.node_key(), self._site
        if self._state.get("nonce") != nonce:
            self._state.clear()
            self._state.update(nonce=nonce, secret=keys.new_secret())
        return keys.signed_offer(key, site.name, self._state["secret"], nonce, site.withholds)

    def _accept(self, offers: tuple[Offer, ...]) -> None:
        """Only its neighbours' keys go into a site's masks, so it checks only their signatures."""
        name, state, by_name = self._site.name, self._state, {own.site: own for own in offers}
        try:
            members = keys.Members.of({own.site: own.node_key for own in offers})
        except ValueError:
            raise BFSRError("The run's sites do not each have a node key of their own.") from None
        if name not in by_name or [own.site for own in offers] != members.names:
            raise BFSRError("It was not sent one key for each of the run's sites.")
        keys.check_count(len(offers))
        neighbours = members.neighbours(name)
        for other in name, *neighbours:
            if not members.has_signed(by_name[other], state["nonce"]):
                raise BFSRError(
                    f"The key that it was sent for {other!r} is not signed with that site's node "
                    "key. Someone may have swapped it."
                )
        if by_name[name].key != keys.public_key(state["secret"]):
            raise NewKeysNeeded(_NO_KEYS)
        self._identity.admit(members)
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
