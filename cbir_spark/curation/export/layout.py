"""Naming the files of an export, so that none is lost and none lies outside it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import count, product
from urllib.parse import quote

from cbir_spark.curation.export.parcels import Parcel, Part, is_image
from cbir_spark.curation.export.target import OWN_NAMES
from cbir_spark.curation.leaks.split_names import SplitFolders
from cbir_spark.files import paths
from cbir_spark.files.names import composed

# Loaders take every folder for a split or a class, and every image in one for a sample. Hugging
# Face's passes over names that start like these.
ANNOTATIONS, NO_SPLIT, NO_LABEL = "__annotations", "__no_split", "__no_label"

# The endings that loaders know for each format. The first is given to a name that has none of them.
_ENDINGS = {
    "JPEG": ("jpg", "jpeg"),
    "MPO": ("jpg", "jpeg"),
    "TIFF": ("tif", "tiff"),
    "PPM": ("ppm", "pgm", "pbm"),
    "HEIF": ("heic", "heif"),
    "JPEG2000": ("jp2",),
}
_UNSAFE = re.compile(r"[\x00-\x1f\x7f/\\]|\A\.(?=\.?\Z)")
_HIDDEN = re.compile(r"\A(\.|_(?=_))")
_APART = "\0"  # What follows it in a folder's name only tells it from others of that name.
_LONGEST = 200  # Bytes of a name. Disks allow 255, and a number and a role may be added.

Place = tuple[tuple[str, ...], str]  # The names of some folders, and that of a file.


def safe(name: str, visible: bool = False) -> str:
    """Percent-encode what would leave a folder, or with `visible` what a loader would pass over."""
    name = _UNSAFE.sub(lambda found: quote(found[0], "").replace(".", "%2E"), name)
    if visible:
        name = _HIDDEN.sub(lambda found: f"%{ord(found[0]):02X}", name)
    if len(encoded := name.encode()) > _LONGEST:
        name = (encoded[: _LONGEST // 2] + encoded[-_LONGEST // 2 :]).decode(errors="ignore")
    return name or "%00"


def ending_of(picture: Part) -> str:
    """Return the file's own ending if it suits the format, and otherwise the format's."""
    format = str(picture.format)
    endings, own = _ENDINGS.get(format, (format.lower(),)), picture.path.rpartition(".")[2].lower()
    return own if own in endings else endings[0]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if is_image(name) else name


def roles(parcel: Parcel) -> list[str]:
    """Return what follows the picture's stem in each companion's name, if all lie together."""
    stem, found = stem_of(parcel.path), []
    for part in parcel.parts[1:]:
        *above, name = part.path.split("/")
        is_named_after = re.match(rf"{re.escape(stem)}[-_. ]", name)
        role = name[len(stem) :] if is_named_after else f".{name}"
        role += f".{ending_of(part)}" if part.format and not is_image(name) else ""
        found.append((role, "".join(above[-1:])))
    # One from another folder says which, if its ending alone would not tell it apart.
    repeats = Counter([f".{ending_of(parcel.parts[0])}", *(role.casefold() for role, _ in found)])
    home = parcel.path.split("/")[-2:-1]
    named = [
        f".{folder}{role}" if repeats[role.casefold()] > 1 and [folder] != home else role
        for role, folder in found
    ]
    return list(map(safe, numbered([f".{ending_of(parcel.parts[0])}", *named])))[1:]


def numbered(names: Iterable[str]) -> Iterator[str]:
    """Put a number before each ending that repeats an earlier one."""
    seen = Counter[str]()
    for name in names:
        yield f".{seen[name.casefold()]}{name}" if seen[name.casefold()] else name
        seen[name.casefold()] += 1


class Layout:
    """With labels, a picture goes to split/label/name. Without, the sources' folders are kept.

    `by_split` then puts those below the split's own, in the place of any that named a split.
    """

    def __init__(
        self,
        files: Iterable[str],
        pictures: Iterable[str],
        as_typed: Callable[[str], str],
        by_label: bool,
        by_split: bool,
    ) -> None:
        """The `files` include the `pictures`. `as_typed` gives the path that a name follows."""
        self._pictures, self._as_typed = sorted(map(as_typed, pictures)), as_typed
        self._folders = SplitFolders(map(as_typed, files))
        self._by_label, self._by_split = by_label, by_split
        # Who has each name, as a disk that ignores case would spell it.
        self._owners: dict[str, object] = dict.fromkeys(map(_folded, OWN_NAMES))
        self._numbers: dict[str, int] = {}  # The last that each name was given.
        self._folder, self._source_folders = cache(self._new_folder), cache(self._from_root)

    def named(self, parcel: Parcel) -> Parcel:
        parts = tuple(Part(self._as_typed(part.path), *part[1:]) for part in parcel.parts)
        names = self._names(Parcel(parts, parcel.split, parcel.label))
        return Parcel(parcel.parts, parcel.split, parcel.label, names)

    def class_folders(self, parcels: Iterable[Parcel]) -> set[str]:
        """Return the folders for each label in each split, of which some may get no picture."""
        if not (self._by_label and self._by_split):
            return set()
        pairs = {(one.split, one.label) for one in parcels}
        splits, labels = ({*filter(None, (pair[side] for pair in pairs))} for side in (0, 1))
        every = sorted(product(splits, labels))
        return {self._folder((safe(split, True), safe(label, True))) for split, label in every}

    def _names(self, parcel: Parcel) -> tuple[str, ...]:
        """Name the parts. If any name is taken, all get one number, and so stay together."""
        places = self._labelled(parcel) if self._by_label else self._as_in_sources(parcel)
        files = [(self._folder(above), name) for above, name in places]
        stem = stem_of(places[0][1])
        # A file of another sample with the same stem would pass for a companion.
        owners = [*(part.path for part in parcel.parts), parcel.path.rpartition(".")[0]]
        first = _folded(files[0][0] + stem)
        if len(files) == 1 and f"{first}/*" not in self._owners:  # The usual case, made quick.
            name = "".join(files[0])
            if self._owners.setdefault(_folded(name), parcel.path) == parcel.path:
                self._owners[f"{first}/*"] = owners[-1]
                return (name,)
        for number in count(self._numbers.get(first, 0)):
            mark = f"~{number}" * bool(number)
            names = [folder + _marked(name, stem, mark) for folder, name in files]
            keys = [*map(_folded, names), f"{first}{mark}/*"]
            if len(set(keys)) < len(
                keys
            ):  # Two of its own files have one name. The first keeps it.
                repeats = (keys[:place].count(key) for place, key in enumerate(keys))
                marks = (f"~{repeat}" * bool(repeat) for repeat in repeats)
                files = [(a, _marked(b, "", c)) for (a, b), c in zip(files, marks, strict=False)]
            elif all(
                self._owners.get(key, own) == own for key, own in zip(keys, owners, strict=True)
            ):
                break
        if number:
            self._numbers[first] = number
        self._owners.update(zip(keys, owners, strict=True))
        return tuple(names)

    def _labelled(self, parcel: Parcel) -> list[Place]:
        above = [NO_LABEL] * (parcel.label is None)
        if self._by_split:
            above.append(NO_SPLIT if parcel.split is None else safe(parcel.split, True))
        above += [] if parcel.label is None else [safe(parcel.label, True)]
        stem, ending = safe(stem_of(parcel.path), True), ending_of(parcel.parts[0])
        own = parcel.path[-len(ending) :]
        places = [(tuple(above), f"{stem}.{own if own.lower() == ending else ending}")]
        for role in roles(parcel) if len(parcel.parts) > 1 else ():
            places.append(((*[ANNOTATIONS] * is_image(stem + role), *above), stem + role))
        return places

    def _as_in_sources(self, parcel: Parcel) -> list[Place]:
        split = [safe(parcel.split or "", True) if parcel.split else NO_SPLIT] * self._by_split
        own, places = self._own_folder(parcel), []
        for part in parcel.parts:
            folder, _, name = part.path.rpartition("/")
            name += f".{ending_of(part)}" if part.format and not is_image(name) else ""
            above = [*split, *self._source_folders(folder)]
            if own and (depth := len(self._source_folders(own))):
                above[len(split) + depth - 1] += _APART + own
            places.append((tuple(above), safe(name)))
        return places

    def _own_folder(self, parcel: Parcel) -> str | None:
        """Return the folder of one sample, which must not merge with another split's namesake."""
        if not self._by_split or len(parcel.parts) == 1:
            return None
        folder = paths.common_folder([part.path for part in parcel.parts])
        first = bisect_left(self._pictures, folder)
        within = [one for one in self._pictures[first : first + 2] if one.startswith(folder)]
        stem, folder = stem_of(parcel.path), folder.rstrip("/")
        goes_by_folder = any(stem not in part.path.rpartition("/")[2] for part in parcel.parts)
        is_own = goes_by_folder and len(within) == 1 and not self._folders.is_split(folder)
        return folder if is_own else None

    def _from_root(self, folder: str) -> Sequence[str]:
        parts = (
            self._folders.within_split(folder) if self._by_split else self._folders.parts(folder)
        )
        return [safe(paths.without_archive_ending(name).removesuffix(":")) for name in parts]

    def _new_folder(self, names: tuple[str, ...]) -> str:
        """Return a folder's path with its last slash, which is its own even if case is ignored."""
        if not names:
            return ""
        wanted = self._folder(names[:-1]) + names[-1].partition(_APART)[0]
        paths = (f"{wanted}{f'~{number}' * bool(number)}" for number in count())
        return (
            next(one for one in paths if self._owners.setdefault(_folded(one), names) == names)
            + "/"
        )


def _marked(name: str, stem: str, mark: str) -> str:
    """Put a mark after the picture's stem in a name, or else before its ending."""
    if stem and stem in name:
        return name.replace(stem, stem + mark, 1)
    start, dot, ending = name.rpartition(".")
    return f"{start}{mark}{dot}{ending}" if start else name + mark


def _folded(name: str) -> str:
    return composed(name).casefold()
