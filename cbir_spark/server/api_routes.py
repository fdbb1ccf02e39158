"""The HTTP API. Its docstrings are the descriptions in /openapi.json."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
import pandas as pd
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from cbir_spark.api.hits import Hits
from cbir_spark.indexing.status import Status
from cbir_spark.server import pictures, searches
from cbir_spark.server.catalogue import Filters
from cbir_spark.server.ledger import Changes
from cbir_spark.server.refusals import Problem
from cbir_spark.server.reviews import Review
from cbir_spark.server.site import Here, Site
from cbir_spark.server.versions import Served

_MOST_ROWS = 1000  # In one answer that has a `limit`.
_FILE = {"schema": {"type": "string", "format": "binary"}}

routes = APIRouter(prefix="/api", responses={"default": {"model": Problem}})


class Listing(Filters):
    model_config = ConfigDict(extra="forbid")
    offset: int = Field(0, ge=0, lt=2**62, description="Pass over so many.")
    limit: int = Field(100, ge=0, le=_MOST_ROWS)


class Results(BaseModel):
    version: int = Field(description="The table version that all of the rows came from.")
    rows: list[dict[str, Any]] = Field(description="With the columns of `cbir query`.")
    notes: list[str] = Field(description="What `cbir query` would print on standard error.")


def as_json(content: Any) -> Response:
    """FastAPI's own encoder would take longer than a search."""

    def plain(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return value.astype(object).where(value.notna(), None).to_dict("records")
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return Response(json.dumps(content, default=plain), media_type="application/json")


@routes.post(
    "/search",
    response_model=Results,
    openapi_extra={"requestBody": {"content": {"application/octet-stream": _FILE}}},
)
async def search(
    site: Here, request: Request, asked: Annotated[searches.Parameters, Query()]
) -> Response:
    """Search by the image in the body, by `text`, or by an indexed `path`."""

    def shown(hits: Hits, notes: list[str]) -> Response:
        return as_json({"version": hits.version, "rows": hits.to_pandas(), "notes": notes})

    return await site.search(request, asked, shown)


@routes.get("/image", response_class=Response, responses={200: {"content": {"image/*": _FILE}}})
async def image(
    site: Here,
    path: str,
    side: Annotated[
        int | None,
        Query(
            ge=1,
            le=pictures.LARGEST_SIDE,
            description="Give an upright JPEG in sRGB, no larger than a square of this side.",
        ),
    ] = None,
) -> Response:
    """Give an indexed image's file, if that still has the indexed content."""

    def work(served: Served) -> Response:
        data, kind = pictures.content(served, path)
        if side:
            data, kind = pictures.as_jpeg(data, side), "image/jpeg"
        return Response(data, media_type=kind)

    return await site.decoding(work)


@routes.get("/status", response_model=Status)
async def status(site: Here) -> Response:
    """Give what `cbir status` does."""
    return await site.call(lambda served: as_json(asdict(served.status())))


@routes.get("/images")
async def images(site: Here, asked: Annotated[Listing, Query()]) -> Response:
    """List the images that pass the filters, by path, with each filter's `counts`."""

    def work(served: Served) -> Response:
        catalogue, marks = served.catalogue, site.reviews.marks(served)
        positions, total = catalogue.page(asked, marks, asked.offset, asked.limit)
        found = {"version": served.version, "total": total, "rows": catalogue.rows(positions)}
        facts = {"root": catalogue.root, "methods": searches.methods_of(served)}
        return as_json(found | facts | {"counts": catalogue.counts(asked, marks)})

    return await site.call(work)


@routes.post("/reviews/{review}")
async def start_review(site: Here, review: Review, again: bool = False) -> Response:
    """Start a review in the background, unless it is running, or is done and not wanted `again`."""
    site.reviews.start(review, again)
    return as_json(site.reviews.describe(review))


@routes.get("/reviews/{review}")
async def read_review(
    site: Here,
    review: Review,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    limit: Annotated[int, Query(ge=0, le=_MOST_ROWS)] = 100,
) -> Response:
    """Give a review's `state` and `progress`. Once it is done, give its command's `rows` too."""
    described, found = site.reviews.describe(review), site.reviews.found(review)
    if found and described["state"] == "done":
        described |= {"total": len(found.rows), "rows": found.rows[offset : offset + limit]}
    return as_json(described)


@routes.get("/decisions")
async def read_decisions(
    site: Here,
    unless: Annotated[str | None, Query(description="Give no rows at this revision.")] = None,
) -> Response:
    """Give the decisions, their `revision`, and the `command` that applies them."""
    return await site.call(lambda served: _decided(site, served, site.ledger.state(served, unless)))


@routes.post("/decisions")
async def decide(site: Here, given: Changes) -> Response:
    """Make all of the changes or none. They are on the disk before the answer."""
    return await site.call(lambda served: _decided(site, served, site.ledger.decide(served, given)))


def _decided(site: Site, served: Served, state: dict[str, Any]) -> Response:
    if "rows" in state:
        relabels = any(row["label"] for row in state["rows"])
        state |= {
            "file": site.ledger.file,
            "command": site.export_command(served, state.pop("applies"), relabels),
        }
    return as_json(state | {"version": served.version})
