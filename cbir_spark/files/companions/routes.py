"""Find the folders that may hold parts of the same samples, and weigh their names and sizes."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd

from cbir_spark.files import paths
from cbir_spark.files.companions import naming
from cbir_spark.files.companions.folders import Folders

_LEVELS = 4  # How far the search goes up from a folder, and then down again.
_CLOSE_STEPS = 3  # A sibling is two steps away: one up, and one down.
_FEW_FOLDERS = 16  # More siblings than this are classes or albums, so only their names can tell.
_MASK_BYTES = 1 / 4  # A folder of masks takes less than this share of its photos' bytes.
# Unrelated folders reach this z-score once in 30,000 pairs. It takes at least 25 namesakes.
_CORRELATED_Z = 4


def nearby_folders(folder: str, folders: Folders) -> list[str]:
    """Return the folders that may hold annotations of this one's images, or the reverse.

    Parallel folders are found under any names, and the search goes further where the names suggest
    a data set. Its cost does not grow with the number of classes or albums beside the folder.
    """
    parts = folder.split("/")
    own = set(parts[-_LEVELS:])

    def tree(path: str, unnamed_levels: int, levels: int = _LEVELS) -> Iterator[str]:
        yield path
        here = folders[path]
        # Where a subfolder repeats a name of the folder's own path, the others are other splits.
        chosen = dict.fromkeys(here.subfolders & own, unnamed_levels)
        if not chosen and unnamed_levels and len(here.subfolders) <= _FEW_FOLDERS:
            chosen = dict.fromkeys(here.subfolders, unnamed_levels - 1)
        chosen |= dict.fromkeys(here.annotation_folders, _LEVELS)
        for name in sorted(filter(_is_visible, chosen)) if levels else ():
            yield from tree(f"{path}/{name}", chosen[name], levels - 1)

    def hidden(path: str) -> list[str]:
        """Return the hidden subfolders, which may hold sidecars. What lies deeper is a tool's."""
        names = sorted(name for name in folders[path].subfolders if not _is_visible(name))
        return [f"{path}/{name}" for name in names] if len(names) <= _FEW_FOLDERS else []

    found = [*tree(folder, 2), *hidden(folder)]
    for level in range(1, min(_LEVELS + 1, len(parts))):
        above, branch = "/".join(parts[:-level]), parts[-level]
        if paths.is_uri(folder) and not paths.is_uri(above):
            break
        parent = folders[above]
        names = {*parent.subfolders_by_topic.get(naming.topic(branch), ())}
        names |= {*parent.annotation_folders}
        if above and len(parent.subfolders) <= _FEW_FOLDERS:  # The root holds the system's folders.
            names |= parent.subfolders
        # Further up, a branch of any other name is one data set among others.
        is_in_data_set = naming.is_for_pictures(branch)
        is_near = level == 1 or is_in_data_set
        is_annotation = any(map(naming.is_for_annotations, parts[-level:]))
        if level == 1 and parent.archive == folders[folder].archive:
            found += [above, *hidden(above)]
        for name in sorted(filter(_is_visible, names - {branch})):
            is_one_topic = naming.topic(name) == naming.topic(branch)
            if (
                (is_one_topic and naming.names_an_annotation(f"{name} {branch}"))
                or naming.are_opposites(name, branch)
                or naming.are_opposites(branch, name)
                or (is_near and naming.is_for_annotations(name))
                or (is_annotation and naming.is_for_pictures(name))
            ):
                found += tree(f"{above}/{name}", _LEVELS)
            elif is_near:
                found += tree(f"{above}/{name}", int(is_in_data_set))
            found += _parallel_folders(f"{above}/{name}", parts[-level:], folders)
    return list(dict.fromkeys(found))


def _parallel_folders(branch: str, own: list[str], folders: Folders) -> Iterator[str]:
    """Yield the folders in another branch that are parallel to a folder, whatever their names mean.

    `own` is the folder's path from where the two branches part. The other branch may add one name
    at its start. A mirror then ends as `own` does, as ocr/train does for scans/train. A folder with
    few images need not be a mirror, if it is only one step further away than a sibling.
    """
    below = folders[branch].subfolders
    may_add_a_name = len(own) < _LEVELS and len(below) <= _FEW_FOLDERS and below.isdisjoint(own)
    added = sorted(filter(_is_visible, below)) if may_add_a_name else []
    for steps, path in [(1, branch), *((2, f"{branch}/{name}") for name in added)]:
        is_close = len(own) + steps <= _CLOSE_STEPS
        if path.endswith(f"/{own[-1]}") or (is_close and not folders[path].is_album):
            yield path
        yield from _mirrors(path, own, folders)


def _mirrors(path: str, names: list[str], folders: Folders) -> Iterator[str]:
    """Yield the folders below a path that the names lead to. Any but the last may be left out."""
    for place, name in enumerate(names, 1):
        if name in folders[path].subfolders:
            below, rest = f"{path}/{name}", names[place:]
            yield from _mirrors(below, rest, folders) if rest else [below]


def _is_visible(name: str) -> bool:
    """Say whether a folder is not a tool's own, as .git and _delta_log are."""
    return name[:1] not in "._" or naming.is_for_annotations(name)


class Route:
    """A route tells how a folder of possible companions relates to a folder of images."""

    def __init__(self, folder: str, image_folder: str, folders: Folders) -> None:
        self.files, self.images = folders[folder], folders[image_folder]
        own, theirs = folder.split("/"), image_folder.split("/")
        shared = len(list(takewhile(bool, map(str.__eq__, own, theirs))))
        self._root = folders["/".join(own[:shared])]  # This is the nearest folder that holds both.
        self.root_name = own[shared - 1].casefold()
        self.root_depth = shared
        is_mirror = own[-1] == theirs[-1] and own != theirs
        own, theirs = own[shared:], theirs[shared:]
        # Only the names that differ count: labels/train and images/train give labels and images.
        while own and theirs and own[-1] == theirs[-1]:
            del own[-1], theirs[-1]
        self._own, self._theirs = own, theirs
        self.last_name = "".join(own[-1:]).casefold()
        self.role = "/".join(map(naming.role_of, own))
        self.is_direct = len(own) == 1 and len(theirs) <= 1  # It is a sibling or a subfolder.
        self.is_parallel = self.is_direct or is_mirror
        self.is_below = not theirs  # It is the folder of images, or lies within that.
        self.is_nested = not (own and theirs)  # One holds the other, or they are the same.
        self.is_hidden = not all(map(_is_visible, own))
        self.leads_to_annotations = any(map(naming.names_an_annotation, theirs))
        topics = {naming.topic("".join(names[:1])) for names in (own, theirs)}
        self.has_one_topic = len(topics) == 1 and not self.leads_to_annotations

    @cached_property
    def is_for_annotations(self) -> bool:
        """Say whether the path names annotations and little else, or the other half of pairs."""
        return (
            any(map(naming.is_for_annotations, self._own))
            or (self.has_one_topic and any(map(naming.names_an_annotation, self._own[:1])))
            or self.is_named_pair
        )

    @cached_property
    def is_named(self) -> bool:
        """Say the same, but accept any name with such a word where the route is direct."""
        return self.is_for_annotations or (
            self.is_direct and naming.names_an_annotation(self._own[0])
        )

    @cached_property
    def is_one_sample(self) -> bool:
        """Say whether all the files annotate one image, as in 1/masks beside 1/images."""
        if not (self.is_direct and self.is_named and len(self.images.pictures) == 1):
            return False
        is_same_case = self.has_one_topic and bool(naming.topic(self.last_name))
        return is_same_case or len(self._root.subfolders) <= _FEW_FOLDERS

    @cached_property
    def is_usual(self) -> bool:
        """Say whether data sets are laid out like this, so that a matching name settles it."""
        leaves_pictures = len(self._theirs) == 1 and naming.is_for_pictures(self._theirs[0])
        is_usual = self.is_direct or (self.is_for_annotations and leaves_pictures)
        return is_usual and not self.leads_to_annotations

    @cached_property
    def is_named_pair(self) -> bool:
        """Say whether the names are opposites, such as right and left, and this is no backup."""
        if self.is_nested or not naming.are_opposites(self._own[0], self._theirs[0]):
            return False
        next_letter = self._own[0].replace("B", "C")  # Then A and B are two of several classes.
        if next_letter != self._own[0] and next_letter in self._root.subfolders:
            return False
        # Uncompressed images all have one size, so theirs show nothing.
        is_lossless = all(name.is_lossless for name in self.files.names.values())
        return not self._is_backup or (is_lossless and len(set(self.files.sizes.values())) == 1)

    @cached_property
    def shares_numbering(self) -> bool:
        """Say whether serial numbers pair off most of the files or most of the images.

        One invoice may have a photo's number by chance, and a year is the number of many photos.
        """
        own = [naming.serial_number(name.key) for name in self.files.names.values()]
        theirs = Counter(map(naming.serial_number, self.images.pictures))
        paired = [number for number in own if number and theirs[number] == 1]
        # Further away, one number is not enough, since any table has a part-00000.parquet.
        has_most_files = 2 * len(paired) > len(own) and (self.is_parallel or len(set(paired)) > 1)
        return has_most_files or 2 * len(set(paired)) > theirs.total()

    @cached_property
    def has_small_images(self) -> bool:
        """Say whether the images take as few bytes as masks of their namesakes would.

        Where the folders share no name, each may put its own words around the same numbers.
        """
        if not self.is_parallel:
            return False
        own, theirs = self._namesake_sizes
        if not len(own):
            numbered = self.files.sizes_by_serial_number, self.images.sizes_by_serial_number
            own, theirs = _shared_sizes(*numbered)
        return bool(own.sum() < _MASK_BYTES * theirs.sum())

    @cached_property
    def is_lesser_view(self) -> bool:
        """Say whether the namesakes show the same scenes, and this folder has the smaller files.

        A detailed scene makes a large file in both folders, so the sizes rise and fall together.
        Those of two classes that both count from 001.jpg do not.
        """
        if not self.is_direct:
            return False
        own, theirs = self._namesake_sizes
        if self._is_backup or own.sum() >= theirs.sum() or len(own) <= _CORRELATED_Z**2:
            return False
        # The steps from one name to the next are free of any trend that both folders have.
        steps = pd.DataFrame(np.diff(np.log1p([own, theirs])).T)
        # Adjacent steps share a file, which multiplies the variance of Spearman's rho by 1.5.
        z_score = steps.corr("spearman").to_numpy()[0, 1] * math.sqrt(len(steps) / 1.5)
        return bool(z_score >= _CORRELATED_Z)

    @property
    def _is_backup(self) -> bool:
        own, theirs = self._namesake_sizes
        return bool(2 * (own == theirs).sum() > len(own))

    @cached_property
    def _namesake_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sizes of the images whose key both folders have, in the order of the keys."""
        return _shared_sizes(self.files.picture_sizes, self.images.picture_sizes)


def _shared_sizes(own: dict[str, int], theirs: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    keys = sorted(own.keys() & theirs.keys())
    return np.array([own[key] for key in keys]), np.array([theirs[key] for key in keys])
