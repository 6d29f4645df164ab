"""Who may call."""

import hashlib
import hmac
import ipaddress
import socket

from segserve.errors import BadInput, Unauthorized
from segserve.settings import Settings


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in settings.api_keys]

    def owner(self, authorization: str) -> str:
        """A name for the caller's key that does not reveal it; empty if the service has no keys."""
        if not self._digests:
            return ""
        scheme, _, token = authorization.partition(" ")
        digest = hashlib.sha256(token.strip().encode("latin-1")).digest()  # as the header's bytes were decoded
        matches = [hmac.compare_digest(digest, known) for known in self._digests]
        if scheme.lower() != "bearer" or not any(matches):
            raise Unauthorized("send a valid API key as `Authorization: Bearer KEY`")
        return digest.hex()[:32]


def require_keys_beyond_loopback(settings: Settings) -> None:
    if not settings.api_keys and not settings.allow_anonymous and not is_loopback(settings.host):
        advice = "set SEGSERVE_API_KEYS, or pass --allow-anonymous (SEGSERVE_ALLOW_ANONYMOUS=1)"
        raise BadInput(
            f"other machines could reach {settings.host or 'this address'} without a key: {advice}", "--host"
        )


def is_loopback(host: str) -> bool:
    addresses = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in addresses)
