"""The globs that exclude files, and prefer them."""

import os
import re
from collections.abc import Iterable, Sequence
from glob import escape, iglob

from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.names import composed

Anchor = tuple[str, str]  # A canonical path, and a glob for what lies under it. That may be empty.

_TOKEN = re.compile(r"\*\*/?|\*|\?|\[!?[^]/]+]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PLAIN_START = re.compile(r"(?:[^*?[/]*(?:/|\Z))*", re.DOTALL)


def matching(
    listed: Iterable[str], roots: Sequence[str] | None, globs: Sequence[str]
) -> list[bool]:
    """Flag the paths that a glob names, or whose folders it names.

    It may name them from any depth below their source, from the working folder, or in full.
    With no `roots`, any depth will do.
    """
    return within(listed, [one for glob in globs for one in anchors(glob) + below(roots, glob)])


def anchors(glob: str) -> list[Anchor]:
    """Return what a glob names as a path, both as it is spelt and with its links followed."""
    text = _tidy(glob)
    if not _is_whole(text) and ("/" not in glob.rstrip("/") or text.startswith("*")):
        return []
    start = _PLAIN_START.match(text)
    splits = [(start[0], text[start.end() :])] if start else []
    if paths.is_uri(text):
        return [(folder.rstrip("/"), rest) for folder, rest in splits]
    splits += [(text, "")] if os.path.exists(text) else []  # Its brackets may be part of a name.
    resolvers = os.path.abspath, os.path.realpath
    return sorted({(resolve(folder), rest) for folder, rest in splits for resolve in resolvers})


def below(roots: Sequence[str] | None, glob: str) -> list[Anchor]:
    """Return what a glob names at any depth under the sources."""
    text = _tidy(glob)
    at_any_depth = "**/" + text.removeprefix("*/")
    folders = [""] if roots is None else roots
    return [] if _is_whole(text) else [(folder, at_any_depth) for folder in folders]


def followed(anchor: Anchor) -> list[Anchor]:
    """Follow an anchor's links, which may be pointed elsewhere from one night to the next."""
    folder, glob = anchor
    if not folder.startswith("/"):
        return []
    found = [(os.path.realpath(folder), glob)]
    if glob and "**" not in glob:  # The trailing slash asks for folders only.
        places = iglob(f"{escape(folder)}/{glob}/", include_hidden=True)
        resolved = ((os.path.realpath(place), os.path.normpath(place)) for place in places)
        found += [(real, "") for real, spelt in resolved if real != spelt]
    return found


def rebased(anchor: Anchor, old: str, new: str) -> list[Anchor]:
    """Return what an anchor names under `old`, once that has moved to `new`."""
    folder, glob = anchor
    if paths.is_within(folder, old):
        return [(new + folder.removeprefix(old), glob)]
    if not paths.is_within(old, folder):
        return []
    parts, between = glob.split("/"), old.removeprefix(paths.as_prefix(folder))
    found = []
    for taken in range(1, len(parts) + 1):  # The parts that the way down to `old` uses up.
        if _compiled(f"{_either_way('/'.join(parts[:taken]))}/?\\Z").match(composed(between) + "/"):
            stays = parts[taken - 1] == "**"
            found.append((new, "/".join(parts[taken - stays :])))
    return found + [(new, "")] * within([old], [anchor])[0]


def within(listed: Iterable[str], named: Iterable[Anchor]) -> list[bool]:
    patterns = [
        composed(re.escape(paths.as_prefix(folder) if folder else "") + _either_way(glob))
        if glob
        else composed(re.escape(folder.rstrip("/")))
        for folder, glob in named
    ]
    pattern = _compiled(f"(?:{'|'.join(patterns) or '(?!)'})(?:/|\\Z)")
    return [pattern.match(composed(path)) is not None for path in listed]


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise CbirError(f"A glob is not valid ({error.msg}): check its brackets.") from error


def _tidy(glob: str) -> str:
    if not glob.strip("/"):
        raise CbirError("A glob is empty: name some files or a folder.")
    return os.path.expanduser(paths.respell(glob)).removeprefix("./").rstrip("/")


def _is_whole(glob: str) -> bool:
    return glob.startswith("/") or paths.is_uri(glob)


def _either_way(glob: str) -> str:
    """Take a glob both as a pattern and literally.

    In "scans [2019]" the brackets are part of the name.
    """
    return f"(?:{_translate(glob, True)}|{_translate(glob, False)})"


def _translate(glob: str, with_sets: bool) -> str:
    def token(found: re.Match[str]) -> str:
        text = found[0]
        if with_sets and len(text) > 2 and text.startswith("["):
            letters = re.sub(r"[\\^[]", r"\\\g<0>", text[1:-1].removeprefix("!"))
            letters = re.sub(r"(.)-(.)", _in_order, letters)
            return f"[^/{letters}]" if text[1] == "!" else f"[{letters}]"
        return _WILDCARDS.get(text) or re.escape(text)

    return _TOKEN.sub(token, glob)


def _in_order(span: re.Match[str]) -> str:
    """Escape a range whose ends are out of order. The dash in "[2019-03]" makes no range."""
    return span[0] if span[1] <= span[2] else rf"{span[1]}\-{span[2]}"
