"""Admits HTTP requests: checks their `Host`, their origin, the local user, and a token or a session cookie."""

import functools
import hmac
import ipaddress
import re
import time
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response

from loglip_core import checks
from loglip_server.access import AccessPolicy, Role, check_same_user
from loglip_server.listening import format_address
from loglip_server.web.requests import Rejection

SESSION_SECONDS = 14 * 24 * 3600

_HOST_HEADER = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?", re.ASCII)
_SESSION = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")


class Guard:
    def __init__(self, access: AccessPolicy, host_names: Iterable[str]) -> None:
        self.access = access
        self._host_names = frozenset({"localhost", *(name.lower() for name in host_names)})
        self._user_lookup = access.open_user_lookup()

    def close(self) -> None:
        if self._user_lookup:
            self._user_lookup.close()

    def check_source(self, request: Request) -> None:
        """Raise if `request` may come from another site's page or, with no credential, from another local user."""
        headers = request.headers
        host = headers.get("host", "").lower()
        # DNS rebinding gives this server another site's name. Under TLS, the browser rejects that name itself.
        if not (self.access.cert or _is_own_host(host, self._host_names)):
            message = f"the Host header {checks.abbreviate(host)} is not this server's; to accept it, pass --http-host"
            raise Rejection("PERMISSION_DENIED", message)
        # Behind a proxy that ends TLS, a plain server's pages have an https origin.
        own_origins = (f"https://{host}",) if self.access.cert else (f"https://{host}", f"http://{host}")
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link
        if is_cross_site or headers.get("origin", own_origins[0]).lower() not in own_origins:
            raise Rejection("PERMISSION_DENIED", "the request has the Origin of another site")
        if self._user_lookup:
            ip, port = request.scope["client"]
            peer = f"{'ipv6' if ':' in ip else 'ipv4'}:{format_address(ip, port)}"
            check_same_user(self._user_lookup, peer, (request.scope["server"],))

    def authenticate_page(self, request: Request) -> Role:
        """Return the role of a session cookie or else of a bearer token, or raise `AccessDenied`."""
        session = _SESSION.fullmatch(request.cookies.get(_get_cookie_name(request), ""))
        if session and int(session[1]) > time.time():
            for role, token in self.access.tokens.items():
                if hmac.compare_digest(session[0], _sign_session(token, session[1])):
                    return role
        return self.access.authenticate(request.headers.get("authorization", ""))

    def start_session(self, request: Request, response: Response, token: str) -> None:
        """Set a signed cookie, which outlives a restart and does not reveal `token`. The API does not accept it."""
        role = self.access.authenticate(f"Bearer {token}")
        session = _sign_session(self.access.tokens[role], str(int(time.time()) + SESSION_SECONDS))
        is_secure = bool(self.access.cert) or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_get_cookie_name(request), session, SESSION_SECONDS, secure=is_secure, httponly=True)

    def end_session(self, request: Request, response: Response) -> None:
        response.delete_cookie(_get_cookie_name(request))


@functools.lru_cache(maxsize=64)
def _is_own_host(host: str, host_names: frozenset[str]) -> bool:
    """Any IP address is accepted, since no DNS record can rebind one. So is any port, as an SSH tunnel changes it."""
    if (match := _HOST_HEADER.fullmatch(host)) is None:
        return False
    try:
        ipaddress.ip_address(match[1].strip("[]"))
    except ValueError:
        return match[1] in host_names
    return True


def _get_cookie_name(request: Request) -> str:
    """All the ports of a host share its cookies, so each server needs its own name."""
    return f"loglip_session_{request.scope['server'][1]}"


def _sign_session(token: str, expiry_time: str) -> str:
    return f"{expiry_time}.{hmac.new(token.encode(), f'session {expiry_time}'.encode(), 'sha256').hexdigest()}"
