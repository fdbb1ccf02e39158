"""The real `cbir serve`, in a process of its own, and a plain client of it."""

import http.client
import json
import re
import sys
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from servers import process, wait_until

TOKEN = "not-a-real-token-7c2e"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def refusal(self):
        return self.status, self.json["cause"]


class Server(NamedTuple):
    link: str
    port: int
    process: object
    log: object

    def ask(self, route, body=None, headers=None, **parameters):
        """A header that is None is left out. A dict is sent as JSON."""
        headers = {"Authorization": f"Bearer {TOKEN}"} | (headers or {})
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection.request(
            "GET" if body is None else "POST",
            f"{route}?{urlencode(parameters, doseq=True)}",
            body,
            {name: value for name, value in headers.items() if value is not None},
        )
        with connection.getresponse() as answer:
            found = Answer(answer.status, answer.headers, answer.read())
        connection.close()
        return found

    def search(self, image=b"", **parameters):
        return self.ask("/api/search", image, **parameters)

    def reviewed(self, review):
        self.ask(route := f"/api/reviews/{review}", b"", again=True)
        wait_until(lambda: self.ask(route, limit=0).json["state"] != "running", review, 900)
        return self.ask(route, limit=1000).json

    def reaches(self, version):
        wait_until(lambda: self.ask("/api/images", limit=0).json["version"] >= version, "a version")


@contextmanager
def serving(location, folder, *options, port=0):
    """It runs in `folder`, and is killed at the end."""
    log = folder / "serve.log"
    command = [sys.executable, "-m", "cbir_spark", "serve", "--index", location, "--port", port]
    with process([*command, *options], log, cwd=folder, CBIR_TOKEN=TOKEN) as started:

        def link():
            assert started.poll() is None, log.read_text()
            return re.search(r"http://127\.0\.0\.1:(\d+)/#token=\S+(?=\n)", log.read_text())

        wait_until(link, "the link")
        yield Server(link()[0], int(link()[1]), started, log)
    assert "Traceback" not in log.read_text(), log.read_text()[-4000:]
