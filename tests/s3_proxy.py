"""An HTTP proxy on loopback, for those of S3's answers that SeaweedFS cannot give."""

import math
import re
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit


class Request(NamedTuple):
    method: str
    key: str
    prefix: str | None  # Of a listing.
    region: str | None = None  # That it was signed for.


def refusal(status, code, message):
    body = (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>{code}</Code><Message>{message}'
        f"</Message><RequestId>{'0' * 16}</RequestId><HostId>{'0' * 76}</HostId></Error>"
    )
    return status, {"Content-Type": "application/xml"}, body.encode()


SLOW_DOWN = refusal(503, "SlowDown", "Please reduce your request rate.")


class Throttle:
    """An `answer` that turns half of all requests away, until `seconds` after it sees an image."""

    def __init__(self, seconds=math.inf):
        self.refused, self._seconds, self._end, self._random = 0, seconds, math.inf, Random(0)

    def __call__(self, request):
        if request.key.endswith(".jpg"):
            self._end = min(self._end, time.monotonic() + self._seconds)
        if time.monotonic() < self._end and self._random.random() < 0.5:
            self.refused += 1
            return SLOW_DOWN
        return None


@contextmanager
def proxy(port, answer=lambda request: None, rewrite=lambda listing: listing):
    """Its endpoint. `answer` gives a status, headers and a body, or None to pass a request on."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            url = urlsplit(self.path)
            query = parse_qs(url.query, keep_blank_values=True)
            prefix = query.get("prefix", [""])[0] if "list-type" in query else None
            key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
            sent = self.body()
            signed = re.search(r"/([\w-]+)/s3/aws4_request", self.headers.get("Authorization", ""))
            request = Request(self.command, key, prefix, signed and signed[1])
            status, headers, body = answer(request) or self.forward(sent)
            body = body if prefix is None else rewrite(body)
            if self.command != "HEAD" or "Content-Length" not in headers:
                headers = headers | {"Content-Length": len(body)}
            self.send_response_only(status)
            for name, value in headers.items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def body(self):
            """As it was sent. Arrow uploads in chunks, which end with a size of 0."""
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sent, size = b"", None
            while size != 0:
                size = int(line := self.rfile.readline(), 16)
                sent += line + self.rfile.read(size + 2)
            return sent

        def forward(self, sent):
            connection = HTTPConnection("127.0.0.1", port)
            connection.request(self.command, self.path, sent, dict(self.headers))
            response = connection.getresponse()
            found = response.status, dict(response.getheaders()), response.read()
            connection.close()
            return found

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(256)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
