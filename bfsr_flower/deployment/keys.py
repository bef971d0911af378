"""The study's certificates, and a site's key."""

import ipaddress
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..errors import BFSRError

_LIFETIME = timedelta(days=730)
_PEM = serialization.Encoding.PEM


def _write_private(
    path: Path, key: ec.EllipticCurvePrivateKey, form: serialization.PrivateFormat
) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(key.private_bytes(_PEM, form, serialization.NoEncryption()))


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def make_certificates(host: str, authority: Path, certificate: Path, key_file: Path) -> None:
    """An authority of the study's own, whose key is dropped once it has signed the server's."""
    signer, key, now = (
        *(ec.generate_private_key(ec.SECP384R1()) for _ in range(2)),
        datetime.now(UTC),
    )
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "bfsr study authority")])

    def builder(subject: x509.Name, own: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        public, is_authority = own.public_key(), own is signer
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
            )
        )

    names = [_address(name) for name in dict.fromkeys([host, "127.0.0.1"])]
    server = (
        builder(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "bfsr coordinator")]), key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    for path, unsigned in (authority, builder(issuer, signer)), (certificate, server):
        path.write_bytes(unsigned.sign(signer, hashes.SHA384()).public_bytes(_PEM))
    _write_private(key_file, key, serialization.PrivateFormat.PKCS8)


def make_node_key(private: Path, public: Path) -> None:
    key = ec.generate_private_key(ec.SECP384R1())
    _write_private(private, key, serialization.PrivateFormat.OpenSSH)
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    public.write_bytes(key.public_key().public_bytes(*form) + b"\n")


def read_public_key(path: Path) -> str:
    try:
        key = serialization.load_ssh_public_key(path.read_bytes())
    except OSError as error:
        raise BFSRError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise BFSRError(
            f"{path} is not a site's public key. Give the .pub file of `bfsr site init`."
        )
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


def certificate_fingerprint(path: Path) -> str:
    """For two people to compare by telephone."""
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise BFSRError(f"{path} is not a certificate. Give the coordinator's ca.crt.") from None
    return certificate.fingerprint(hashes.SHA256())[:16].hex(" ", 2)
