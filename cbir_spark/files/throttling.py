"""Waiting while a store asks for fewer requests. A store that does not answer is not waited for."""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE = 90.0  # Seconds. S3 usually takes under a minute to scale a busy prefix.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
# How Arrow words the statuses 429 and 503 from S3, Azure and GCS, and how boto3 does.
_THROTTLED = re.compile(
    r"AWS Error (SLOW_DOWN|SERVICE_UNAVAILABLE|THROTTLING|UNKNOWN \(HTTP status (429|503))"
    r"|Azure Error: \[\w*] (429|503)"
    r"|cloud::Status\((UNAVAILABLE|RESOURCE_EXHAUSTED): (?!.*CURL error)"
    r"|An error occurred \((SlowDown|ServiceUnavailable|TooManyRequests\w*|429|503)\)"
)
_jitter = random.SystemRandom()  # It differs between forks, and leaves the program's seed alone.

Found = TypeVar("Found")


def is_throttled(error: Exception) -> bool:
    return _THROTTLED.search(str(error)) is not None


def patiently(request: Callable[[], Found], seconds: float | None = None) -> Found:
    """Repeat a request while it is throttled, with growing random pauses, up to a deadline."""
    deadline = time.monotonic() + (PATIENCE if seconds is None else seconds)
    pause = _FIRST_PAUSE
    while True:
        try:
            return request()
        except Exception as error:
            if not is_throttled(error) or time.monotonic() >= deadline:
                raise
        time.sleep(_jitter.uniform(0, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)
