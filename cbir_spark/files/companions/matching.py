"""Decide which images a file belongs to, by its name and by the route between their folders."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cbir_spark.files.companions import naming
from cbir_spark.files.companions.folders import Folder, Folders
from cbir_spark.files.companions.naming import Name, names_an_annotation
from cbir_spark.files.companions.routes import Route, nearby_folders

_MASK_BYTES = 1 / 2  # Even an uncompressed mask has only one of its photo's three channels.
_FEW_FILES = 16
_BY_SIZES = -1  # A match that only the sizes support ranks below all that the names do.


class Match(NamedTuple):
    """A match names the images that one file may belong to."""

    images: list[str]
    role: str = ""  # It is the same for the like part of another sample.
    is_certain: bool = False  # The layout is a usual one, although several images may fit it.
    may_be_a_copy: bool = False  # The file is an image that nothing names as an annotation.
    has_one_topic: bool = False  # The folders are named alike, as x_images and x_masks are.
    root_depth: int = 0  # It is the depth of the nearest folder that holds both files.
    rank: tuple[float, ...] = ()  # Of two certain matches, the higher one counts.
    is_above: bool = False  # The images' folder holds the file, at some depth.

    def rules_out(self, doubtful: "Match") -> bool:
        """Say whether this match settles a doubtful one.

        For labels/a.txt, a match with previews/a.jpg does not rule out images/cat/a.jpg. Nor
        does a match in another branch of the tree rule out one in the file's own, or one above it.
        """
        own, theirs = ((one.has_one_topic, one.root_depth) for one in (self, doubtful))
        is_nearer = own > theirs and not doubtful.is_above
        return self.is_certain and (own >= theirs if self.has_one_topic else is_nearer)


class Matcher:
    """This matches files to images. Only the files that are asked about are matched."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self.nearby = cache(lambda folder: dict.fromkeys(nearby_folders(folder, folders)))
        self._route = cache(lambda folder, image_folder: Route(folder, image_folder, folders))
        self.is_bare = cache(self._is_bare)
        self._homes = cache(self._possible_homes)
        self.owners = cache(self._find_owners)
        self._owner_set = cache(lambda path: set(self.owners(path).images))

    def parts(self, image: str) -> Iterator[tuple[str, Match]]:
        """Yield the path and the match of each file that may belong to an image."""
        home = image.rpartition("/")[0]
        for folder, file in self._candidates(image):
            path = f"{folder}/{file}"
            if image in self._owner_set(path):
                yield path, self.owners(path)
            elif home not in self.nearby(folder):
                # The image lies in one of many classes, which the file's own search passes over.
                match = self._match(folder, file, home)
                if image in match.images and not self.owners(path).rules_out(match):
                    yield path, Match([image])

    def _is_bare(self, folder: str) -> bool:
        """Say whether a folder holds only images, of which none has a companion or is one.

        Most do, and this spares matching their files one by one.
        """
        here = self._folders[folder]
        if len(here.pictures) < 2 or len(here.pictures) < len(here.names):
            return False
        if self._homes(folder, True) != [folder]:
            return False
        for other in self.nearby(folder):
            there, route = self._folders[other], self._route(other, folder)
            if any(name.casefold() in here.pictures for name in there.subfolders):
                return False
            if other != folder and there.names and self._may_reach(route):
                return False
        return not any(
            name.rest or names_an_annotation(name.key) or _match_beside(here, file, name)
            for file, name in here.names.items()
        )

    def _may_reach(self, route: Route) -> bool:
        """Say whether any of a folder's files could be a candidate for an image of another."""
        if route.is_hidden or route.root_name in route.images.pictures:
            return True
        if not _may_hold_parts(route):
            return False
        # A few files, such as a README above the classes, are quickly ruled out by their names.
        return len(route.files.names) > _FEW_FILES or any(
            name.is_image
            or naming.numbers_in(name.key)
            or route.is_named
            or names_an_annotation(name.key)
            or not route.images.pictures.keys().isdisjoint(name.clues_as_part())
            for name in route.files.names.values()
        )

    def _possible_homes(self, folder: str, is_image: bool) -> list[str]:
        """Return the nearby folders whose images could own one of this folder's files."""
        routes = {other: self._route(folder, other) for other in self.nearby(folder)}
        return [
            other
            for other, route in routes.items()
            if route.images.pictures
            and (not is_image or len(route.images.pictures) == 1 or _may_hold_parts(route))
        ]

    def _candidates(self, image: str) -> Iterator[tuple[str, str]]:
        """Yield the folder and name of each nearby file that shares a clue with an image."""
        home, _, file = image.rpartition("/")
        here = self._folders[home]
        if (name := here.names.get(file)) is None:
            return
        stem = file.rpartition(".")[0]
        clues = sorted({name.key} | (here.images_by_clue.keys() & name.clues_as_image()))
        for folder in self.nearby(home):
            there, route = self._folders[folder], self._route(folder, home)
            is_alone = route.is_one_sample or (folder == home and here.only_picture == file)
            if route.is_hidden:
                # A tool numbers its own files and caches thumbnails, so only a sidecar counts.
                alike = ((one, there.names[one]) for one in there.files_by_clue.get(name.key, ()))
                yield from ((folder, one) for one, its in alike if its.is_sidecar_of(name))
            elif is_alone or route.root_name == name.key:
                yield from ((folder, one) for one in there.names)
            elif folder == home or _may_hold_parts(route):
                found = (one for clue in clues for one in there.files_by_clue.get(clue, ()))
                yield from ((folder, one) for one in dict.fromkeys(found))
            # A folder may be named after the image, and hold a mask for each object in it.
            if stem in there.subfolders:
                named = f"{folder}/{stem}"
                yield from ((named, one) for one in self._folders[named].names)

    def _find_owners(self, path: str) -> Match:
        """Return the best certain matches of a file as one, or else all the doubtful ones."""
        folder, _, file = path.rpartition("/")
        if (name := self._folders[folder].names.get(file)) is None:
            return Match([])
        if beside := _match_beside(self._folders[folder], file, name):
            images = [f"{folder}/{one}" for one in beside.images]
            depth = path.count("/")
            return beside._replace(images=images, has_one_topic=True, root_depth=depth)
        matches = [self._match(folder, file, one) for one in self._homes(folder, name.is_image)]
        if certain := [match for match in matches if match.is_certain]:
            rank = max(match.rank for match in certain)
            best = [match for match in certain if match.rank == rank]
            # A lesser view of a folder and of its backup needs only one of them as its owner.
            owners = best[:1] if rank[0] == _BY_SIZES else best
            owners += [one for one in matches if not (one.is_certain or best[0].rules_out(one))]
            return best[0]._replace(images=[one for match in owners for one in match.images])
        images, here = [one for match in matches for one in match.images], self._folders[folder]
        if not (images or name.is_image or here.subfolders) and here.only_picture:
            images = [f"{folder}/{here.only_picture}"]  # The folder may hold one sample.
        return Match(images)

    def _match(self, folder: str, file: str, image_folder: str) -> Match:
        """Match a file to the images of one folder."""
        route = self._route(folder, image_folder)
        if not route.images.pictures:
            return Match([])
        name = route.files.names[file]
        match = (
            _match_by_folder(route, name)
            or _match_by_key(route, file, name)
            or _match_by_case(route, name)
            or _match_in_one_folder(route, name)
            or _match_loosely(route, name)
        )
        images = (f"{image_folder}/{one}" for one in match.images)
        others = [one for one in images if one != f"{folder}/{file}"]
        return match._replace(images=others, root_depth=route.root_depth, is_above=route.is_below)


def _may_hold_parts(route: Route) -> bool:
    """Say whether a folder can be more than another class or album, which spares its index."""
    is_plain = route.files.is_album and not (route.is_nested or route.is_named)
    return not is_plain or route.has_small_images or route.is_lesser_view


def _match_beside(here: Folder, file: str, name: Name) -> Match | None:
    """Match a file to the images in its own folder, by their names."""
    is_plain_image = name.is_image and not (here.archive and name.rest)
    if here.pictures.get(name.key, file) != file:
        may_be_a_copy = is_plain_image and not names_an_annotation(name.rest)
        return Match([here.pictures[name.key]], name.rest, True, may_be_a_copy)
    if (other_half := here.pictures.get(naming.first_of_pair(name.key), file)) != file:
        return Match([other_half], f"pair{name.rest}", True)
    for key, rest in name.shorter_keys(name.may_annotate):
        is_mask = names_an_annotation(rest)
        if (images := here.pictures_with(key, is_mask)) and (
            is_mask or not name.is_image or here.sizes[file] < _MASK_BYTES * here.sizes[images[0]]
        ):
            return Match(images, rest, True, is_plain_image and not is_mask)
    # A folder for each sample may hold image.png and mask.png, or photo.jpg and caption.txt.
    is_only_a_role = names_an_annotation(name.key) and not naming.topic(name.key)
    if here.only_picture and is_only_a_role and name.may_annotate:
        return Match([here.only_picture], file.casefold(), True)
    return None


def _match_by_folder(route: Route, name: Name) -> Match | None:
    """Match a file to the image that its folder is named after, as masks/a/0.png is to a.jpg."""
    is_annotation = name.may_annotate and _is_named_annotation(route, name)
    images = route.images.pictures_with(route.last_name) if is_annotation else []
    return Match(images, has_one_topic=True) if images else None


def _match_by_case(route: Route, name: Name) -> Match | None:
    """Match all that is in the folder of one case, such as IMD002/lesion, to its IMD002.bmp."""
    there = route.images
    if there is route.files or len(there.pictures) > 1 or name.key == route.root_name:
        return None
    images = there.pictures_with(route.root_name) if name.may_annotate else []
    return Match(images, has_one_topic=True) if images else None


def _match_by_key(route: Route, file: str, name: Name) -> Match | None:
    """Match a file to the images in another folder whose key it repeats."""
    there = route.images
    if there is route.files or not _may_hold_parts(route):
        return None
    if name.is_image and not _is_annotation(route, name):
        image = there.pictures.get(name.key)
        if image and route.is_lesser_view:
            return Match([image], route.role, True, True, rank=(_BY_SIZES, there.total_size))
        return None
    shorter = name.shorter_keys(True) if route.is_named or not name.is_image else ()
    keys = (name[:2], (naming.first_of_pair(name.key), name.rest), *shorter)
    found = ((there.pictures_with(key, route.is_named), rest) for key, rest in keys)
    images, rest = next((one for one in found if one[0]), ([], file))
    rank = bool(images), route.is_direct, route.has_one_topic
    # A folder for each sample has one image, and may have a mask for each object in it.
    if not images and route.is_one_sample and name.may_annotate and there.only_picture:
        images = [there.only_picture]
    if not images:
        return None
    may_be_a_copy = name.is_image and not (route.is_named or names_an_annotation(rest))
    role = f"{route.role}/{rest}"
    # The name of .git/index fits index.jpg by chance, and that of .comments/a.jpg.xml cannot.
    is_certain = route.is_usual and (bool(name.image_named) or not route.is_hidden)
    return Match(images, role, is_certain, may_be_a_copy, route.has_one_topic, rank=rank)


def _is_annotation(route: Route, name: Name) -> bool:
    """Say whether an image is no picture in its own right, on two of three signs.

    One is too few, since a class may be called mask or box.
    """
    if route.leads_to_annotations:
        return route.is_for_annotations and name.is_lossless
    is_paired = route.is_named_pair or (route.is_named and route.is_direct and route.has_one_topic)
    return route.is_named + name.is_lossless + (is_paired or route.has_small_images) >= 2


def _match_in_one_folder(route: Route, name: Name) -> Match | None:
    """Match a file that is no image to those beside it whose names begin alike."""
    here = route.images
    if name.is_image or here is not route.files:
        return None
    images = here.images_by_clue.get(name.beginning, [])
    return Match([*images, *_match_loosely(route, name).images]) if images else None


def _match_loosely(route: Route, name: Name) -> Match:
    """Match a file to the images that it may annotate, since it shares their numbers or words."""
    is_named = route.is_named_pair or (name.may_annotate and _is_named_annotation(route, name))
    if not (is_named or _is_numbered_part(route, name)):
        return Match([])
    index = route.images.images_by_clue
    return Match([image for clue in name.loose_clues() for image in index.get(clue, ())])


def _is_numbered_part(route: Route, name: Name) -> bool:
    """Say whether a file has a serial number, and its place suits an annotation of any name."""
    if not naming.serial_number(name.key):
        return False
    if name.is_image:
        return name.is_lossless and _is_annotation(route, name)
    if route.is_below and naming.is_numbered(name.key):
        return True
    is_beside = route.is_parallel or not route.is_nested
    return is_beside and not route.files.is_album and route.shares_numbering


def _is_named_annotation(route: Route, name: Name) -> bool:
    return route.is_for_annotations or (route.is_below and names_an_annotation(name.key))
