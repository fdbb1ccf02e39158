"""What Spark's errors mean for a user. They come as text, which is all that Connect passes on."""

import re
from urllib.parse import unquote

from cbir_spark.files import writing

NO_DELTA = (
    "This Spark has no Delta Lake: start it with Delta's JARs and settings, as "
    "conf/spark.properties gives them."
)

_CAUSE = re.compile(r"(Caused by: )?[\w.$]+(Error|Exception): ")
_FROM_WORKER = re.compile(r"cbir_spark\.errors\.\w+: (.*)")
_DELTA_MISSING = re.compile(r"Cannot find catalog plugin class.*Delta|DATA_SOURCE_NOT_FOUND.*delta")
_WORKER_DIED = re.compile(
    r"Python worker exited|ExecutorLostFailure|EOFException|Broken pipe|Connection reset"
    r"|MemoryError|UDF_PYSPARK_ERROR\.(OOM|MEMORY|UNKNOWN|SEG)"
)
_CONFLICT = re.compile(
    r"DELTA_CONCURRENT|Concurrent\w+Exception|DELTA_(PROTOCOL|METADATA)_CHANGED"
    r"|TABLE_OR_VIEW_ALREADY_EXISTS"
)
_TABLE_FILE = re.compile(
    r"(?:file|dbfs|\w+(?=://)):/[^\n]*?/(?:part-\d+-[\w.-]+\.parquet|_delta_log/\d{20}[\w.-]*\w)"
)
_MISSING = re.compile(r"FILE_NOT_EXIST|FileNotFoundException|FILE_NOT_FOUND")
_UNREADABLE = re.compile(
    r"FAILED_READ_FILE|error while reading file|CANNOT_READ_FILE_FOOTER|not a Parquet file"
    r"|Checksum|ParquetDecodingException|Malformed|JsonParseException|JsonEOFException"
)
# These fail a read too, and say nothing of the file.
_NOT_THE_FILE = re.compile(
    r"awssdk|amazonaws|s3a\.AWS|Timeout|ConnectException|AccessDenied|Permission denied|OutOfMemory"
)


def is_from_spark(error: BaseException) -> bool:
    return type(error).__module__.startswith(("pyspark", "py4j", "delta."))


def error_class(error: Exception) -> str:
    found = re.match(r"\s*\[([A-Z_.\d]+)]", str(error))
    return found[1] if found else ""


def own_message(error: Exception) -> str | None:
    """Return the message of a CbirError on a worker, or one for a full disk or a lack of Delta."""
    if from_worker := _FROM_WORKER.search(str(error)):
        return from_worker[1]
    if writing.is_disk_full(error):
        return f"Spark cannot write the table or its temporary files: {writing.advice(error)}"
    return NO_DELTA if _DELTA_MISSING.search(str(error)) else None


def explained(error: Exception) -> str | None:
    """Return one line for any of Spark's errors, and None for others."""
    if not is_from_spark(error):
        return None
    lines = [line.strip(": \t") for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if _CAUSE.match(line)]
    cause = causes[-1] if causes else lines[0] if lines else repr(error)
    return own_message(error) or f"Spark failed: {cause[:500]}"


def worker_died(error: Exception) -> bool:
    text = str(error)
    return is_from_spark(error) and bool(_WORKER_DIED.search(text)) and not own_message(error)


def is_conflict(error: Exception) -> bool:
    return bool(_CONFLICT.search(str(error)))


def bad_file(error: Exception) -> tuple[list[str], bool] | None:
    """Return spellings of the Delta file that could not be read, and whether that is missing."""
    text = str(error)
    found, is_missing = _TABLE_FILE.search(text), bool(_MISSING.search(text))
    if not found or not (
        is_missing or (_UNREADABLE.search(text) and not _NOT_THE_FILE.search(text))
    ):
        return None
    return [found[0], unquote(found[0])], is_missing
