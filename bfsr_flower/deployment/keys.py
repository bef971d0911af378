"""The study's certificates, and a site's key."""

import hashlib
import ipaddress
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..errors import BFSRError
from ..protocol.secure.keys import key_text
from ..results.files import replacing, writing
from .folders import AUTHORITY, AUTHORITY_KEY, CERTIFICATE, CERTIFICATE_KEY

_LIFETIME, _AUTHORITY_LIFETIME = timedelta(days=730), timedelta(days=7305)
_PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
_PKCS8 = serialization.PrivateFormat.PKCS8
_ISSUER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "bfsr study authority")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "bfsr coordinator")])


def _new_key(path: Path, form: serialization.PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    with (
        writing(path),
        open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(key.private_bytes(_PEM, form, serialization.NoEncryption()))
    return key


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BFSRError(f"Cannot read {path}: {error.strerror}.") from None


def _read_key(path: Path, load: Callable[[bytes, None], object]) -> ec.EllipticCurvePrivateKey:
    content = _content(path)
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := load(content, None), ec.EllipticCurvePrivateKey):
            return key
    raise BFSRError(f"{path} is not the private key that was made there. Restore it.")


def _kept_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if path.exists():
        return _read_key(path, serialization.load_pem_private_key)
    return _new_key(path, _PKCS8)


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def issue_certificate(folder: Path, host: str) -> bool:
    """The server's, from the study's own authority. Returns whether that had to be made first.

    It is made if the folder lacks its key, or if it would expire first. It joins the old one in
    their file, so that sites can install it while the old certificate is still being served.
    """
    signer, key = _kept_key(folder / AUTHORITY_KEY), _kept_key(folder / CERTIFICATE_KEY)
    now = datetime.now(UTC)

    def builder(subject: x509.Name, own: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        public, is_authority = own.public_key(), own is signer
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        return (
            x509.CertificateBuilder(_ISSUER, subject, public, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + (_AUTHORITY_LIFETIME if is_authority else _LIFETIME))
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
            )
        )

    def write(name: str, new: x509.CertificateBuilder, *kept: x509.Certificate) -> None:
        with replacing(folder / name) as partial:
            certificates = new.sign(signer, hashes.SHA384()), *kept
            partial.write_bytes(b"".join(own.public_bytes(_PEM) for own in certificates))

    known = read_certificates(folder / AUTHORITY) if (folder / AUTHORITY).exists() else []
    lasting = (own for own in known if own.not_valid_after_utc > now + _LIFETIME)
    if is_new := not any(own.public_key() == signer.public_key() for own in lasting):
        valid = (own for own in known if own.not_valid_after_utc > now)
        write(AUTHORITY, builder(_ISSUER, signer), *valid)
    names = [_address(name) for name in dict.fromkeys([host, "127.0.0.1"])]
    write(
        CERTIFICATE,
        builder(_SERVER, key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False),
    )
    return is_new


def is_of_a_study(certificate: x509.Certificate) -> bool:
    return certificate.issuer == _ISSUER


def read_certificates(path: Path) -> list[x509.Certificate]:
    """PEM, or the binary form that Windows exports."""
    content = _content(path)
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except ValueError:
        raise BFSRError(f"{path} is not a certificate, as the coordinator's ca.crt is.") from None


def expiry(path: Path) -> datetime:
    return max(own.not_valid_after_utc for own in read_certificates(path))


def certificate_fingerprint(path: Path) -> str:
    """Of all in the file, for two people to compare by telephone."""
    content = b"".join(own.public_bytes(DER) for own in read_certificates(path))
    return hashlib.sha256(content).digest()[:16].hex(" ", 2)


def make_node_key(private: Path, public: Path) -> None:
    key = _new_key(private, serialization.PrivateFormat.OpenSSH)
    public.write_bytes(key_text(key.public_key()).encode() + b"\n")


def read_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    return _read_key(path, serialization.load_ssh_private_key)


def read_public_key(path: Path) -> str:
    content = _content(path)
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_ssh_public_key(content), ec.EllipticCurvePublicKey):
            return key_text(key)
    raise BFSRError(f"{path} is not a site's public key. Give the .pub file of `bfsr site init`.")
