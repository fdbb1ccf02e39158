"""The command that serves an index."""

from importlib.util import find_spec
from typing import Any

from cbir_spark.cli.common import Index
from cbir_spark.cli.from_api import options_of
from cbir_spark.cli.printing import say
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.server.options import ServeOptions
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location


@options_of(ServeOptions)
def serve(location: Index, **options: Any) -> None:
    """Explore, search and review an index in the browser, and over HTTP. It prints the link."""
    chosen = ServeOptions(**options)
    if not all(map(find_spec, ("fastapi", "uvicorn", "deltalake"))):
        raise CbirError("The server is an extra: install cbir-spark[server].")
    check_present(Location.parse(location))
    from cbir_spark.server import app

    try:
        app.serve(location, chosen, say, lambda link: print(link, flush=True))
    except NeedsSparkError as error:
        raise CbirError(
            f"{error.why}, and the server has none: serve a table in a folder or on S3."
        ) from error
