"""Finding the files that belong to an image by name, from the listings of the folders around it.

The folders are listed afresh, since an index lacks what was written after it, what it excludes, and
a folder of labels that lies beside its source.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from cbir_spark.files import paths
from cbir_spark.files.companions import naming
from cbir_spark.files.companions.folders import Folder, Folders
from cbir_spark.files.companions.naming import Name, holds_annotations, names_an_annotation
from cbir_spark.files.companions.strays import FEW_FOLDERS, Strays
from cbir_spark.files.filesystems import Storage

_LEVELS = 3  # How far up two paths may part, as gtFine/train/city and leftImg8bit/train/city do.
_MASK_BYTES = 1 / 4  # Of its photo's, at most. A lossless photo is no smaller than its neighbours.


class Companion(NamedTuple):
    path: str
    size: int
    role: str  # The same for the like part of another sample.
    is_shared: bool = False  # Whether it may as well belong to another image.
    may_be_a_copy: bool = False  # An image that nothing names as an annotation, such as a.png.
    image_named: str = ""  # The path of the image whose whole name it repeats.


class Sample(NamedTuple):
    image: str
    companions: tuple[Companion, ...] = ()
    is_known: bool = True  # False if its folder could not be listed.
    is_named_as_annotation: bool = False  # By its path, although no image was found for it.


def find_samples(images: Sequence[str], storage: Storage) -> list[Sample]:
    """Return the sample that each image is part of. That of a mask is its photo's."""
    return list(map(_Finder(Folders(storage)).sample, images))


def annotation_paths(samples: Iterable[Sample]) -> set[str]:
    """Return the companions that belong to one image, and cannot be just a copy of it."""
    distinct = {id(sample): sample for sample in samples}.values()
    return {
        one.path
        for sample in distinct
        for one in sample.companions
        if not (one.may_be_a_copy or one.is_shared)
    }


class _Parallel(NamedTuple):
    """Another folder, and the names at which its path and this one's part."""

    path: str
    own_name: str
    name: str


class _Finder:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._parallels = cache(lambda folder: list(self._find_parallels(folder)))
        self._annotation_names = cache(self._find_annotation_names)
        self._attached = cache(self._find_attached)
        self._strays = Strays(folders, lambda folder, file: bool(self._owners(folder, file)))
        self._sample = cache(self._find_sample)
        self._are_small = cache(self._has_small_images)

    def sample(self, path: str) -> Sample:
        folder, _, file = path.rpartition("/")
        if not self._folders[folder].is_listed:
            return Sample(path, is_known=False)
        return self._sample(next(iter(self._owners(folder, file)), path), folder)

    def _find_sample(self, image: str, folder: str) -> Sample:
        home = image.rpartition("/")[0]
        places = dict.fromkeys([home, folder, *(one.path for one in self._parallels(home))])
        found = (one for place in places for one in self._attached(place).get(image, ()))
        strays = (Companion(*one, "", is_shared=True) for one in self._strays.of(image).items())
        *above, file = image.split("/")[-_LEVELS - 1 :]
        is_named = names_an_annotation(file) or any(map(naming.is_for_annotations, above))
        return Sample(image, tuple(sorted([*found, *strays])), True, is_named)

    def _find_attached(self, folder: str) -> dict[str, list[Companion]]:
        """Return this folder's companions, by the path of their image."""
        found = defaultdict(list)
        for file in self._folders[folder].names:
            for image, companion in self._owners(folder, file).items():
                found[image].append(companion)
        return found

    def _owners(self, folder: str, file: str) -> dict[str, Companion]:
        """Return the images that a file may belong to, each with the file as its companion."""
        here = self._folders[folder]
        if (name := here.names.get(file)) is None:
            return {}
        owners, role = self._beside(folder, file, name)
        # What belongs to a mask belongs to the mask's photo.
        further = [self._owners(folder, owner.rpartition("/")[2]) for owner in owners[:1]]
        if further and further[0]:
            owners, role = list(further[0]), next(iter(further[0].values())).role + role
        if not owners:
            owners, role = self._elsewhere(folder, file, name)
        is_in_a_shard = bool(here.archive and name.rest)
        may_be_a_copy = name.is_image and not (holds_annotations(role) or is_in_a_shard)
        named = name.image_named and f"{folder}/{name.image_named}"
        facts = here.sizes[file], role, len(owners) > 1, may_be_a_copy, named
        return dict.fromkeys(owners, Companion(f"{folder}/{file}", *facts))

    def _beside(self, folder: str, file: str, name: Name) -> tuple[list[str], str]:
        here = self._folders[folder]
        if here.pictures.get(name.key, file) != file:
            return [f"{folder}/{here.pictures[name.key]}"], name.rest
        is_named = names_an_annotation(name.key)
        for key, rest in name.shorter_keys(not name.is_image or name.is_lossless):
            is_mask = names_an_annotation(rest)
            for one in (files := _pictures_with(here, key, is_mask))[:1]:
                if is_mask or not name.is_image or here.sizes[file] < _MASK_BYTES * here.sizes[one]:
                    return [f"{folder}/{other}" for other in files], rest
        # A folder for each sample may hold image.png and mask.png, or photo.jpg and caption.txt.
        if (
            here.only_picture
            and is_named
            and not naming.bare(name.key)
            and (name.is_lossless or not name.is_image)
        ):
            return [f"{folder}/{here.only_picture}"], file.casefold()
        return [], ""

    def _elsewhere(self, folder: str, file: str, name: Name) -> tuple[list[str], str]:
        """Look in the parallel folders, of which those with the best fitting names count."""
        claims: dict[int, list[tuple[str, str]]] = defaultdict(list)
        for other in self._parallels(folder):
            is_named, is_theirs_named = map(holds_annotations, (other.own_name, other.name))
            is_paired = naming.are_paired(other.name, other.own_name)
            if name.is_image:
                # A class may be called mask or box, and then its photos are as large as any.
                signs = (
                    is_named,
                    name.is_lossless,
                    (is_named and is_paired) or self._are_small(folder, other.path),
                )
                if is_theirs_named or sum(signs) < 2:
                    continue
            elif not is_named and self._folders[folder].pictures:
                continue  # It lies among another album's photos.
            files, rest = _matching(self._folders[other.path], file, name, is_named)
            fit = is_paired - 2 * is_theirs_named
            role = f"{naming.role_of(other.own_name)}/{rest}"
            claims[fit] += [(f"{other.path}/{one}", role) for one in files]
        best = next((claims[fit] for fit in sorted(claims, reverse=True) if claims[fit]), [])
        return [owner for owner, _ in best], best[0][1] if best else ""

    def _has_small_images(self, folder: str, other: str) -> bool:
        """Say whether a folder's images take as few bytes as masks of the other's would."""
        here, there = self._folders[folder], self._folders[other]
        keys = here.pictures.keys() & there.pictures.keys()
        own, theirs = (sum(one.sizes[one.pictures[key]] for key in keys) for one in (here, there))
        return own < _MASK_BYTES * theirs

    def _find_parallels(self, folder: str) -> Iterator[_Parallel]:
        """Yield the folders that may hold this one's annotations, or its annotations' images."""
        for child in self._annotation_names(folder):
            yield _Parallel(f"{folder}/{child}", "", child)
        above, tail = folder, ""
        for level in range(_LEVELS):
            above, _, own = above.rpartition("/")
            if not own or (paths.is_uri(folder) and not paths.is_uri(above)):
                return
            is_named, siblings = holds_annotations(own), self._folders[above].subfolders
            are_few = len(siblings) <= FEW_FOLDERS
            if is_named and not level:
                yield _Parallel(above, own, "")
            for name in sorted(siblings) if is_named or are_few else self._annotation_names(above):
                annotations, pictures = (own, name) if is_named else (name, own)
                fits = holds_annotations(annotations) and (
                    naming.are_paired(pictures, annotations)
                    or (are_few and not naming.bare(annotations))
                )
                if name != own and (fits or (are_few and not level)):
                    yield _Parallel(f"{above}/{name}{tail}", own, name)
            tail = f"/{own}{tail}"

    def _find_annotation_names(self, folder: str) -> list[str]:
        return sorted(filter(holds_annotations, self._folders[folder].subfolders))


def _matching(there: Folder, file: str, name: Name, is_named: bool) -> tuple[list[str], str]:
    """Return another folder's images that a file is named after, and the rest of its name."""
    shorter = name.shorter_keys(True) if is_named or not name.is_image else ()
    for key, rest in (name[:2], *shorter):
        if files := _pictures_with(there, key, is_named):
            return files, rest
    # A folder for each sample has one image, and may have a mask for each object in it.
    is_only = is_named and len(there.pictures) == 1 and (name.is_lossless or not name.is_image)
    return list(there.pictures.values()) if is_only else [], file


def _pictures_with(folder: Folder, key: str, by_number_too: bool) -> list[str]:
    if key in folder.pictures:
        return [folder.pictures[key]]
    return folder.numbered.get(key, []) if by_number_too else []
