"""Find symbolic links, which an index leaves out where it holds their targets."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cbir_spark.files import paths


def target_of(link: str) -> str:
    """Return what a link points at, which may be another link."""
    folder, name = os.path.split(os.path.join(os.path.dirname(link), os.readlink(link)).rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def links_under(sources: Sequence[str]) -> dict[str, str]:
    """Return the links that local sources are, or hold at any depth, by their targets."""
    return dict(every_link(sources))


def every_link(sources: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each one's target, and the link."""
    return (link for source in sources if not paths.is_uri(source) for link in _walk(source))


def leading_to(given: str) -> list[str]:
    """Return the links that end a path as it was typed. An image's labels may lie beside them."""
    if paths.is_uri(paths.respell(given)):
        return []
    typed = os.path.abspath(os.path.expanduser(paths.respell(given)))
    ends = map(os.path.split, (os.path.dirname(typed), typed))
    # One in the root, as macOS's /tmp is, has no labels beside it.
    named = (os.path.join(os.path.realpath(above), name) for above, name in ends if above != "/")
    return [one for one in named if os.path.islink(one) and os.path.isdir(one)]


def _walk(source: str) -> Iterator[tuple[str, str]]:
    if os.path.islink(source):
        yield os.path.realpath(source), source
        return
    waiting = [source]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield target_of(entry.path), entry.path
                elif entry.is_dir():
                    waiting.append(entry.path)
