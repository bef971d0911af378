"""The sites' key agreement, and the masks that follow from it.

This is the pairwise masking of Bonawitz and others (2017), on the sparse graph of Bell and others
(2020), without their recovery from dropouts. For each run a site makes an X25519 key, and signs it
with its node key. Two neighbours derive a secret, and from that a fresh AES-CTR stream for each
message. The one whose name comes first adds the stream, and the other takes it away.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ...errors import BFSRError
from ..answers import Offer
from .words import MOST_SITES, Stream

FEWEST_SITES = 3  # with two, each could take its own share from a total
_SIGNATURE = ec.ECDSA(hashes.SHA384())
_PURPOSE = b"bfsr secure sums 1"
_SSH = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH


def check_count(sites: int) -> None:
    if not FEWEST_SITES <= sites <= MOST_SITES:
        raise BFSRError(
            f"Secure sums need at least three sites, and at most {MOST_SITES}. This study has "
            f"{sites}. With fewer, a total gives a site's own figures away. Add sites, or set "
            "privacy.secure_sums=false."
        )


def key_text(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(*_SSH).decode()


@dataclass(frozen=True)
class Members:
    """A study's roster, as sites pin it."""

    keys: Mapping[str, str]  # each site's public node key, as `key_text` gives it

    @classmethod
    def of(cls, texts: Mapping[str, str]) -> Self:
        """Raises a `ValueError` unless each site has a node key of its own."""
        try:
            keys = {n: serialization.load_ssh_public_key(k.encode()) for n, k in texts.items()}
        except UnsupportedAlgorithm as error:
            raise ValueError(error) from None
        own = {n: key_text(k) for n, k in keys.items() if isinstance(k, ec.EllipticCurvePublicKey)}
        if len({*own.values()}) != len(texts):
            raise ValueError("a key is of another kind, or that of two sites")
        return cls(own)

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.keys)

    @cached_property
    def fingerprint(self) -> str:
        """For people to compare by telephone."""
        content = json.dumps(dict(self.keys), sort_keys=True).encode()
        return hashlib.sha256(content).digest()[:24].hex(" ", 2)

    def neighbours(self, name: str) -> list[str]:
        """On a ring in the names' order, log2(sites) on each side. Up to seven sites, all are."""
        count, place = len(self.names), self.names.index(name)
        reach = math.ceil(math.log2(count))
        near = {self.names[(place + step) % count] for step in range(-reach, reach + 1)}
        return sorted(near - {name})

    def has_signed(self, offer: Offer, nonce: bytes) -> bool:
        key = serialization.load_ssh_public_key(self.keys[offer.site].encode())
        assert isinstance(key, ec.EllipticCurvePublicKey)
        try:
            key.verify(offer.signature, _signed(offer, nonce), _SIGNATURE)
        except InvalidSignature:
            return False
        return True


def signed_offer(
    node_key: ec.EllipticCurvePrivateKey, site: str, secret: bytes, nonce: bytes, withholds: bool
) -> Offer:
    offer = Offer(site, public_key(secret), key_text(node_key.public_key()), withholds, b"")
    return replace(offer, signature=node_key.sign(_signed(offer, nonce), _SIGNATURE))


def _signed(offer: Offer, nonce: bytes) -> bytes:
    facts = nonce.hex(), offer.site, offer.key.hex(), offer.node_key, offer.withholds
    return _PURPOSE + json.dumps(facts).encode()


def new_secret() -> bytes:
    return x25519.X25519PrivateKey.generate().private_bytes_raw()


def public_key(secret: bytes) -> bytes:
    return x25519.X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def shared_secret(secret: bytes, other: bytes) -> bytes:
    own = x25519.X25519PrivateKey.from_private_bytes(secret)
    return own.exchange(x25519.X25519PublicKey.from_public_bytes(other))


def transcript(offers: Sequence[Offer]) -> bytes:
    """It goes into every mask, so masks cancel only if all sites were shown the same offers."""
    return hashlib.sha256(b"".join(_signed(offer, b"") for offer in offers)).digest()


def stream(secret: bytes, occasion: bytes) -> Stream:
    """Each occasion has a key of its own, so the counter can start at zero."""
    key = HKDF(hashes.SHA256(), 32, _PURPOSE, occasion).derive(secret)
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return lambda size: cipher.update(bytes(size))
