"""What the page asks for. Its parts come from the same templates as those of the static pages."""

from functools import cache
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from cbir_spark.api.hits import Hits, sections_of
from cbir_spark.report import enlargements, gallery, pages, review
from cbir_spark.report.gallery import Card
from cbir_spark.report.items import Contents, File
from cbir_spark.server import pictures, searches
from cbir_spark.server.api_routes import Listing, as_json
from cbir_spark.server.refusals import Cause, RefusedError
from cbir_spark.server.reviews import Review
from cbir_spark.server.site import Here, Site
from cbir_spark.server.versions import Served

_SCRIPTS = "client.js", "grid.js", "explore.js", "served_review.js", "app.js"
_ROOM = review.Room(2000, 60, 0)  # Of one item, and of one screen.
_PREVIEW_SIDE = 1400  # Of a later frame.

routes = APIRouter(include_in_schema=False)


@cache
def _shell() -> tuple[str, str]:
    """Return the page, and the policy that lets it run its own script and reach only its server."""
    script = pages.script(*review.SCRIPTS, *(f"served/{name}" for name in _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src 'sha256-{pages.sha256(script)}'; connect-src 'self'; "
        "img-src data: blob:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return pages.render("served/shell.html", True, script, reviews=list(Review)), policy


@routes.get("/")
async def shell() -> Response:
    html, policy = _shell()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@routes.get("/page/version")
async def version(site: Here) -> Response:
    return as_json({"version": site.following.current.version})


@routes.get("/page/tiles")
async def tiles(site: Here, asked: Annotated[Listing, Query()]) -> Response:
    def work(served: Served) -> Response:
        marks = site.reviews.marks(served)
        positions, _ = served.catalogue.page(asked, marks, asked.offset, asked.limit)
        paths = served.catalogue.paths[positions].tolist()
        images = served.view.snapshot.records(paths, gallery.COLUMNS)
        sizes = (f"{images[path]['width']} × {images[path]['height']}" for path in paths)
        cards = [Card(path, images[path], [size]) for path, size in zip(paths, sizes, strict=True)]
        return as_json({"version": served.version, "html": pages.macros("cards.html").tiles(cards)})

    return await site.call(work)


@routes.post("/page/results")
async def results(
    site: Here, request: Request, asked: Annotated[searches.Parameters, Query()]
) -> Response:
    def shown(hits: Hits, notes: list[str]) -> Response:
        html = pages.macros("cards.html").sections(sections_of(hits))
        return as_json({"total": len(hits), "notes": notes, "html": html})

    return await site.search(request, asked, shown)


@routes.post("/page/explanation")
async def explanation(
    site: Here, request: Request, result: str, path: str | None = None, box: str | None = None
) -> Response:
    def work(served: Served, upload: bytes) -> Response:
        asked = searches.images_of(served, [path] if path else [], upload, needs_pixels=True)
        asked = [searches.cropped(one, box) if box else one for one in asked]
        found = served.explain(asked, searches.images_of(served, [result], b"", needs_pixels=True))
        return as_json({"html": found._repr_html_()})

    return await site.searching(request, work)


@routes.get("/page/comparison")
async def comparison(site: Here, original: str, copy: str) -> Response:
    def work(served: Served) -> Response:
        first, second = (
            pictures.record(served, path, enlargements.COLUMNS) for path in (original, copy)
        )
        asked = enlargements.Request(second, first, _PREVIEW_SIDE)
        ((previews, compared),) = enlargements.enlarge([asked], served.view.storage)
        keys = (
            f"{one['content_hash']}#{compared and compared['frame']}" for one in (first, second)
        )
        return as_json({"comparison": compared, "frames": [previews.get(key) for key in keys]})

    return await site.decoding(work)


@routes.get("/page/reviews/{kind}")
async def whole_review(site: Here, kind: Review, name: str) -> Response:
    def work(served: Served) -> Response:
        contents = _contents(site, kind, name, with_groups=True)
        own = dict.fromkeys(entry.file for item in contents.items for entry in item.entries)
        script = review.Script(contents, contents.items, own, _ROOM)
        parts = {"contents": contents, "folder": script.folder, "kinds": script.kinds}
        html = pages.render("served/review.html", False, "", data=script.data({}), **parts)
        return HTMLResponse(html)

    return await site.call(work)


@routes.get("/page/reviews/{kind}/items")
async def review_items(
    site: Here,
    kind: Review,
    name: str,
    folder: str,
    at: Annotated[list[int], Query(max_length=200)],
) -> Response:
    def work(served: Served) -> Response:
        contents = _contents(site, kind, name, with_groups=False)
        if not all(0 <= number < len(contents.items) for number in at):
            raise RefusedError(Cause.NOT_FOUND, "The review has no such item.")
        items = [contents.items[number] for number in at]
        files = review.pictured(items, _ROOM)
        stored = served.view.snapshot.records([one.path for one in files], gallery.COLUMNS)

        def record(file: File) -> pictures.Record:
            """A file that has changed or left the index since the review has no picture."""
            now, then = stored.get(file.path), contents.facts.get(file)
            is_same = now and (then is None or then["content_hash"] == now["content_hash"])
            return now if now and is_same else {"thumbnail": None}

        drawn = review.Drawn(contents, items, {one: record(one) for one in files}, _ROOM, folder)
        return as_json({"html": pages.macros("review_parts.html").items(drawn)})

    return await site.call(work)


def _contents(site: Site, kind: Review, name: str, with_groups: bool) -> Contents:
    if (found := site.reviews.found(kind)) is None or found.name != name:
        raise RefusedError(Cause.CONFLICT, "This review has been replaced: load it again.")
    return site.reviews.contents(kind, found) if with_groups else found.contents
