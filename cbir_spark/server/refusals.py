"""The HTTP API's errors: JSON with a `cause` for programs and a `message` for people."""

from enum import Enum

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cbir_spark.errors import CbirError, DamagedIndexError, VersionGoneError


class Cause(Enum):
    """Each has its name, and HTTP's status."""

    BAD_REQUEST = "bad_request", 400
    NO_TOKEN = "no_token", 401
    WRONG_HOST = "wrong_host", 403
    WRONG_ORIGIN = "wrong_origin", 403
    NOT_FOUND = "not_found", 404
    NOT_INDEXED = "not_indexed", 404
    WRONG_METHOD = "wrong_method", 405
    CONFLICT = "conflict", 409
    FILE_UNAVAILABLE = "file_unavailable", 410
    TOO_LARGE = "too_large", 413
    BUSY = "busy", 429
    INTERNAL = "internal", 500
    NOT_SAVED = "not_saved", 507
    INDEX_UNAVAILABLE = "index_unavailable", 503


class Problem(BaseModel):
    cause: str
    message: str


class RefusedError(CbirError):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


_HEADERS = {Cause.NO_TOKEN: {"WWW-Authenticate": "Bearer"}, Cause.BUSY: {"Retry-After": "1"}}


def response(error: Exception) -> JSONResponse:
    cause, message = _explained(error)
    name, status = cause.value
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"cause": name, "message": text}, status, _HEADERS.get(cause))


def _explained(error: Exception) -> tuple[Cause, str]:
    match error:
        case RefusedError():
            return error.cause, str(error)
        case DamagedIndexError() | VersionGoneError():
            return Cause.INDEX_UNAVAILABLE, str(error)
        case CbirError():
            return Cause.BAD_REQUEST, str(error)
        case RequestValidationError():
            first = error.errors()[0]
            return Cause.BAD_REQUEST, f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        case HTTPException():
            causes = {404: Cause.NOT_FOUND, 405: Cause.WRONG_METHOD}
            cause = causes.get(error.status_code, Cause.BAD_REQUEST)
            return cause, f"{error.detail}: /openapi.json describes the API."
    return Cause.INTERNAL, "The server failed. Its standard error says how."
