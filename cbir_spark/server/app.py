"""Putting the server together, and running it until it is stopped."""

import ipaddress
import os
import secrets
import signal
import socket
from collections.abc import Callable
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.progress import Progress
from cbir_spark.server import api_routes, page_routes, refusals
from cbir_spark.server.guard import Guard
from cbir_spark.server.options import ServeOptions
from cbir_spark.server.site import Site

_SECONDS_TO_FINISH = 3  # For the requests under way when it is stopped.


def serve(
    location: str, options: ServeOptions, progress: Progress, announce: Callable[[str], None]
) -> None:
    """Give `announce` the page's link, once that works."""
    with _listening(options) as listener:
        site = Site(location, options, progress)
        address, port = listener.getsockname()[:2]
        bound, names = ipaddress.ip_address(address), {"localhost", options.host}
        if not bound.is_loopback:
            names |= {socket.gethostname(), socket.getfqdn()}
            progress("Other machines can reach this server, and nothing is encrypted")
        # The link has a token of its own, so that a lasting CBIR_TOKEN is never printed.
        token = secrets.token_urlsafe(24)
        tokens = list(filter(None, [token, os.environ.get("CBIR_TOKEN", "").strip()]))
        config = uvicorn.Config(
            Guard(_application(site), tokens, names),
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        host = "localhost" if bound.is_unspecified else options.host
        progress(f"Decisions are kept in {site.ledger.file}. Ctrl-C stops the server.")
        # No browser sends what follows the #, so it reaches no log and no Referer.
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}/#token={token}")
        site.following.start()
        # Uvicorn raises the signal again once it has stopped, and for a server that is no fault.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            uvicorn.Server(config).run([listener])
        finally:
            signal.signal(signal.SIGINT, before)


def _listening(options: ServeOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise CbirError(
            f"Cannot listen on port {options.port} of {options.host} "
            f"({(error.strerror or '').partition(' (')[0]}): choose another {option('port')} or "
            f"{option('host')}."
        ) from error
    # Its connections inherit this. Otherwise each answer's body would wait 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _application(site: Site) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(title="cbir-spark", version=version("cbir-spark"), docs_url=None, redoc_url=None)
    app.state.site = site
    # The guard has checked the token. This only describes it.
    app.include_router(api_routes.routes, dependencies=[Depends(HTTPBearer(auto_error=False))])
    app.include_router(page_routes.routes)

    async def refuse(_: Request, error: Exception) -> Response:
        return refusals.response(error)

    for kind in (CbirError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, refuse)
    return app
