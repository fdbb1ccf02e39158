"""Find samples from the listings of the folders around their images.

The folders are listed afresh, since an index lacks what was written after it, what it excludes, and
a folder of labels that lies beside its source.
"""

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from cbir_spark.files import paths
from cbir_spark.files.companions import naming
from cbir_spark.files.companions.folders import Folders
from cbir_spark.files.companions.matching import Matcher
from cbir_spark.files.filesystems import Storage


class Companion(NamedTuple):
    """A companion is a file that belongs to an image."""

    path: str
    size: int = 0
    role: str = ""  # It is the same for the like part of another sample.
    is_doubtful: bool = True  # It may belong to another image or to none, so both files stay.
    may_be_a_copy: bool = False  # It is an image that nothing names as an annotation, like a.png.
    refers_to: str = ""  # The path of the image whose whole name it repeats, or that it links to.
    modified: int | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample is an image with its companions.

    Its files share one object, which hashes by identity.
    """

    image: str
    companions: tuple[Companion, ...] = ()
    is_known: bool = True  # It is False if the image's folder could not be listed.
    is_named_as_annotation: bool = False  # Its path says so, although no photo was found for it.


def find_samples(
    images: Sequence[str], storage: Storage, links: Mapping[str, str] | None = None
) -> list[Sample]:
    """Return the sample that each image is part of. That of a mask is its photo's.

    `links` has symbolic links by their targets. Those in the nearby folders are found anyway.
    """
    return list(map(_Finder(Folders(storage), dict(links or {})).sample, images))


def annotation_paths(samples: Iterable[Sample]) -> set[str]:
    """Return the companions that belong to one image, and cannot be just a copy of it."""
    return {
        one.path
        for sample in set(samples)
        for one in sample.companions
        if not (one.may_be_a_copy or one.is_doubtful)
    }


class _Finder:
    """This joins the matches between files into whole samples."""

    def __init__(self, folders: Folders, links: dict[str, str]) -> None:
        self._folders, self._matcher, self._given_links = folders, Matcher(folders), links
        self._sample = cache(self._find_sample)
        self._members = cache(lambda image: {one.path for one in self._sample(image).companions})
        self._has_one_owner = cache(
            lambda path: len(set(map(self._main_image, self._matcher.owners(path).images))) == 1
        )
        self._is_for_annotations = cache(naming.lies_among_annotations)
        self._links = cache(self._find_links)
        self._real_path = cache(lambda path: path if paths.is_uri(path) else os.path.realpath(path))

    def sample(self, path: str) -> Sample:
        if not self._folders[folder := path.rpartition("/")[0]].is_listed:
            return Sample(path, is_known=False)
        if self._matcher.is_bare(folder) and not any(self._links(folder).maps):
            return Sample(path, (), True, self._is_for_annotations(folder))
        image = self._main_image(path)
        return self._sample(image if path in self._members(image) else path)

    def _main_image(self, path: str) -> str:
        """Follow a file to its image, and on from a mask to the mask's photo."""
        seen = {path}
        while (match := self._matcher.owners(path)).is_certain and match.images[0] not in seen:
            seen.add(path := match.images[0])
        return path

    def _find_sample(self, image: str) -> Sample:
        found = {one.path: one for one in self._companions(image, "", {image})}
        # What may be another image's annotation stays, and its row names that image.
        doubtful = list(map(Companion, self._matcher.owners(image).images[:1]))
        for path in (image, *found):
            doubtful += self._dependants(path)
        found |= {one.path: one for one in doubtful if one.refers_to or one.path not in found}
        folder, _, file = image.rpartition("/")
        is_named = naming.names_an_annotation(file) or self._is_for_annotations(folder)
        return Sample(image, tuple(sorted(found.values())), True, is_named)

    def _companions(self, image: str, own_role: str, seen: set[str]) -> Iterator[Companion]:
        """Yield an image's companions, and theirs: what belongs to a mask belongs to its photo."""
        for path, match in self._matcher.parts(image):
            if path in seen:
                continue
            seen.add(path)
            folder, _, file = path.rpartition("/")
            name, role = self._folders[folder].names[file], own_role + match.role
            is_certain = match.is_certain and self._has_one_owner(path)
            is_owner = is_certain and self._folders[folder].pictures.get(name.key) == file
            further = list(self._companions(path, role, seen)) if is_owner else []
            yield from further
            size, may_be_a_copy = self._folders[folder].sizes[file], match.may_be_a_copy
            named = self._folders[folder].files_by_folded_name.get(name.image_named, "")
            named = named and f"{folder}/{named}"
            is_plain, modified = may_be_a_copy and not further, self._folders[folder].times[file]
            yield Companion(path, size, role, not is_certain, is_plain, named, modified)

    def _dependants(self, path: str) -> Iterator[Companion]:
        """Yield a link to a file, and the companions that it has through a link to its folder."""
        folder, _, file = path.rpartition("/")
        links, target = self._links(folder), f"{self._real_path(folder)}/{file}"
        if target in links:
            yield Companion(links[target], refers_to=path)
        above = target
        while links.maps[0] and (above := above.rpartition("/")[0]):
            if (link := links.get(above)) and not paths.is_within(path, link):
                for part, _ in self._matcher.parts(link + target.removeprefix(above)):
                    if not paths.is_within(part, link):
                        there, name = self._folders[part.rpartition("/")[0]], part.split("/")[-1]
                        size, modified = there.sizes[name], there.times[name]
                        yield Companion(part, size, refers_to=path, modified=modified)

    def _find_links(self, folder: str) -> ChainMap[str, str]:
        nearby = (self._folders[one].links for one in self._matcher.nearby(folder))
        return ChainMap(*filter(None, [self._given_links, *nearby]))
