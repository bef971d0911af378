"""The way from a site to its coordinator, through any proxy, and the names of its faults."""

import ssl
import time
import urllib.request
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Literal

import httpx
from cryptography import x509

from ..errors import BFSRError
from .keys import DER, is_of_a_study, read_certificates

Step = Literal["network", "certificate", "SuperLink", "clock", "roster", "version"]

_TIMEOUT = httpx.Timeout(30, connect=10)
# Seconds. Flower refuses a clock that is 5 fast or 305 slow, and HTTP's dates are whole.
_CLOCK_AHEAD, _CLOCK_BEHIND = 4, 304
_OUT_OF_DATE, _OTHER_NAME = (9, 10), (62, 64)  # OpenSSL's codes for why it refuses a certificate


@dataclass
class Fault(Exception):
    step: Step
    text: str
    lasting: bool = False  # trying again cannot mend it


def _trusting(context: ssl.SSLContext, *files: Path | None) -> ssl.SSLContext:
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN  # a firewall's authority may be no root
    for path in filter(None, files):
        for certificate in read_certificates(path):
            context.load_verify_locations(cadata=certificate.public_bytes(DER))
    return context


def _proxy(address: str, trust: Path | None) -> httpx.Proxy | None:
    """As HTTPS_PROXY and NO_PROXY say, or else the system's settings."""
    known = urllib.request.getproxies()
    url = known.get("https") or known.get("all")
    if not url or urllib.request.proxy_bypass(address):
        return None
    url = url if "://" in url else f"http://{url}"
    try:
        if url.startswith("https://"):
            return httpx.Proxy(url, ssl_context=_trusting(ssl.create_default_context(), trust))
        if url.startswith("http://"):
            return httpx.Proxy(url)
    except httpx.InvalidURL:
        pass
    raise BFSRError("Set HTTPS_PROXY to an address such as http://proxy.example.org:3128.")


def _refused_certificate(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return _refused_certificate(error.__cause__ or error.__context__)


class Route:
    def __init__(self, address: str, authority: Path, trust: Path | None) -> None:
        """`trust` holds an authority to trust besides the study's."""
        self._address, self._authority, self._proxy = address, authority, _proxy(address, trust)
        self.http = self._client(
            _trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), authority, trust)
        )

    def __str__(self) -> str:
        """Without the proxy's password."""
        proxy = f" through the proxy {self._proxy.url.netloc.decode()}" if self._proxy else ""
        return self._address + proxy

    def _client(self, verify: ssl.SSLContext | bool) -> httpx.Client:
        url = f"https://{self._address}"
        return httpx.Client(
            base_url=url, verify=verify, proxy=self._proxy, timeout=_TIMEOUT, trust_env=False
        )

    def certificate(self) -> x509.Certificate:
        """Whichever is shown at the address. Nothing of the site's is sent to see it."""
        with self._client(verify=False) as http, http.stream("HEAD", "/") as response:
            tls = response.extensions["network_stream"].get_extra_info("ssl_object")
            return x509.load_der_x509_certificate(tls.getpeercert(True))

    def explain(self, error: httpx.HTTPError) -> Fault:
        if isinstance(error, httpx.HTTPStatusError):
            return self._explain_status(error.response)
        if refusal := _refused_certificate(error):
            try:
                return Fault("certificate", self._explain_certificate(refusal), lasting=True)
            except httpx.HTTPError as other:
                if _refused_certificate(other):  # only the proxy's was checked this time
                    text = "The proxy's certificate is not trusted. Give its authority as --trust."
                    return Fault("network", text, lasting=True)
        cause = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ProxyError):
            advice = "The proxy must allow CONNECT to that port."
            if cause.startswith("407"):
                advice = "Set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT."
            return Fault("network", f"Cannot reach {self}, which answers {cause}. {advice}")
        return Fault("network", f"Cannot reach {self}: {cause}.")

    def _explain_certificate(self, refusal: ssl.SSLCertVerificationError) -> str:
        shown, opening = self.certificate(), f"The certificate at {self._address}"
        if refusal.verify_code in _OUT_OF_DATE:
            start, end = shown.not_valid_before_utc, shown.not_valid_after_utc
            now = datetime.fromtimestamp(time.time(), UTC)
            clock = f"this machine's clock says {now:%Y-%m-%d %H:%M} UTC"
            if now < start:
                return f"{opening} is valid from {start:%Y-%m-%d}, and {clock}. Set the clock."
            if now > end:
                return (
                    f"{opening} expired on {end:%Y-%m-%d}, and {clock}. If that is right, the "
                    "coordinator must run `bfsr study renew`."
                )
            return f"An authority that this site trusts has expired, and {clock}. Get its new file."
        if refusal.verify_code in _OTHER_NAME:
            return (
                f"{opening} is for another name. In site.json, give the coordinator's address as "
                "`bfsr study status` shows it there."
            )
        if is_of_a_study(shown):
            return (
                f"{opening} is not from the authority in {self._authority}. It is another study's, "
                "or was renewed. Ask the coordinator for the current ca.crt, and put it there."
            )
        return (
            f"{opening} is not the study's: it was issued by {shown.issuer.rfc4514_string()!r}. If "
            "the address is right, a firewall inspects TLS. Have the address exempted, or give "
            "your hospital's authority as --trust FILE."
        )

    def _explain_status(self, response: httpx.Response) -> Fault:
        if response.status_code == httpx.codes.UNAUTHORIZED and "date" in response.headers:
            ahead = time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
            if not -_CLOCK_BEHIND <= ahead <= _CLOCK_AHEAD:
                text = (
                    f"This machine's clock is {abs(ahead):.0f} s "
                    f"{'ahead of' if ahead > 0 else 'behind'} the coordinator's, so its signature "
                    "is refused. Set the clock that is wrong, best by NTP."
                )
                return Fault("clock", text, lasting=True)
            return Fault("roster", "The coordinator no longer has this site's key on its roster.")
        status = f"{self._address} answers {response.status_code} {response.reason_phrase}"
        if response.is_server_error:
            return Fault("SuperLink", f"{status}, so the study is not being served just now.")
        return Fault("SuperLink", f"{status}.")
