"""What every request must pass before it reaches a route."""

import ipaddress
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cbir_spark.server import refusals
from cbir_spark.server.refusals import Cause, RefusedError

MOST_BYTES = 32 * 2**20  # In a request's body.
_OPEN = ("/",)  # The page's own code holds nothing of the index. It gets the token from its link.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _TooLargeError(RefusedError, HTTPException):
    """FastAPI passes on only its own kind of error from the reading of a body."""

    def __init__(self) -> None:
        HTTPException.__init__(self, 413)
        self.cause = Cause.TOO_LARGE

    def __str__(self) -> str:
        return f"A request may hold {MOST_BYTES // 2**20} MiB: send a smaller one."


class Guard:
    def __init__(self, app: ASGIApp, tokens: Collection[str], names: Collection[str]) -> None:
        """`names` are those by which this machine may be asked for, beside its addresses."""
        self._app, self._names = app, {name.lower() for name in names}
        self._tokens = [token.encode() for token in tokens]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MOST_BYTES:
                raise _TooLargeError
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._check(scope["path"], Headers(scope=scope))
        except RefusedError as error:
            await refusals.response(error)(scope, receive, with_headers)
        else:
            await self._app(scope, limited, with_headers)

    def _check(self, path: str, headers: Headers) -> None:
        if not self._is_ours(host := headers.get("host", "")):
            raise RefusedError(
                Cause.WRONG_HOST, "This is not the server's name: use its address, or localhost."
            )
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise RefusedError(Cause.WRONG_ORIGIN, "Only the server's own page may call it.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        offered = given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        is_known = any(secrets.compare_digest(offered, token) for token in self._tokens)
        if not (is_known or path in _OPEN):
            raise RefusedError(
                Cause.NO_TOKEN, "Send the server's token, as `Authorization: Bearer TOKEN`."
            )
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            raise _TooLargeError

    def _is_ours(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but not an address."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        return False
