"""List folders on a disk, in a store or in an archive. Each folder is listed once."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property

from pyarrow import fs

from cbir_spark.errors import CbirError
from cbir_spark.files import listing, paths
from cbir_spark.files.archives import members, opened
from cbir_spark.files.companions import links, naming
from cbir_spark.files.companions.naming import Name, names_an_annotation
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.names import composed

# A name that fits more images or folders than this tells none of them apart, as a video's number
# does not tell its frames apart. The limit also keeps the search linear.
_MAX_ALIKE = 64


@dataclass
class Folder:
    """This lists one folder. The indexes of its names are built when they are first used."""

    sizes: dict[str, int] = field(default_factory=dict)  # The sizes of its files, by name.
    times: dict[str, int] = field(default_factory=dict)  # Their times of last change.
    subfolders: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)  # Its symbolic links, by their targets.
    archive: str = ""  # The archive that it lies in, if any.
    is_listed: bool = True

    @cached_property
    def names(self) -> dict[str, Name]:
        is_table = opened.is_table(self.archive)
        names = {file: Name.of(file, is_table) for file in self.sizes if not file.startswith(".")}
        if not self.archive or not opened.is_tar(self.archive):
            return names
        # WebDataset's key ends at the first dot, so k.0.jpg and k.1.jpg both go with k.json.
        keys = {name.key for name in names.values() if not name.is_image}
        cut = {file: name.cut(len(name.key.partition(".")[0])) for file, name in names.items()}
        return names | {file: name for file, name in cut.items() if name.key in keys}

    @cached_property
    def pictures(self) -> dict[str, str]:
        """Return, for each key, the image that the other files with that key belong to."""

        def claim(file: str) -> tuple[bool, bool, bool, str]:
            name = self.names[file]
            return names_an_annotation(name.rest), bool(name.rest), name.is_lossless, file

        images = (file for file, name in self.names.items() if name.is_image)
        return {self.names[file].key: file for file in sorted(images, key=claim, reverse=True)}

    @cached_property
    def only_picture(self) -> str | None:
        """Return the image of a folder that holds one sample."""
        files = [file for key, file in self.pictures.items() if not names_an_annotation(key)]
        return files[0] if len(files) == 1 else None

    @cached_property
    def is_album(self) -> bool:
        """Say whether most of its keys have an image, as those of a folder of labels do not."""
        return 2 * len(self.pictures) >= len({name.key for name in self.names.values()}) > 0

    def pictures_with(self, key: str, by_number_too: bool = False) -> list[str]:
        """Return the image with a key, or else those that have it among their `Name.numbers`."""
        if key in self.pictures:
            return [self.pictures[key]]
        return self.images_by_clue.get(key, []) if by_number_too else []

    @cached_property
    def images_by_clue(self) -> dict[str, list[str]]:
        """Index the images that are not named as annotations, by the clues that few share."""
        files = sorted(file for key, file in self.pictures.items() if not names_an_annotation(key))
        index = _indexed((file, self.names[file].clues_as_image()) for file in files)
        return {clue: images for clue, images in index.items() if len(images) <= _MAX_ALIKE}

    @cached_property
    def files_by_clue(self) -> dict[str, list[str]]:
        return _indexed((file, name.clues_as_part()) for file, name in self.names.items())

    @cached_property
    def files_by_folded_name(self) -> dict[str, str]:
        return {composed(file).casefold(): file for file in self.sizes}

    @cached_property
    def subfolders_by_topic(self) -> dict[str, list[str]]:
        return _indexed((name, [naming.topic(name)]) for name in self.subfolders)

    @cached_property
    def annotation_folders(self) -> list[str]:
        """Return the subfolders that are named for annotations, unless each case has its own."""
        names = sorted(filter(naming.is_for_annotations, self.subfolders))
        return names if len(names) <= _MAX_ALIKE else []

    @cached_property
    def picture_sizes(self) -> dict[str, int]:
        """Return the images' sizes, by keys that are the same for both halves of a pair."""
        return {naming.first_of_pair(key): self.sizes[file] for key, file in self.pictures.items()}

    @cached_property
    def sizes_by_serial_number(self) -> dict[str, int]:
        sizes = {naming.serial_number(key): size for key, size in self.picture_sizes.items()}
        return {number: size for number, size in sizes.items() if number}

    @cached_property
    def total_size(self) -> int:
        return sum(self.sizes.values())


def _indexed(entries: Iterable[tuple[str, Iterable[str]]]) -> dict[str, list[str]]:
    """Return the names by each of their keys."""
    index = defaultdict(list)
    for name, keys in entries:
        for key in keys:
            index[key].append(name)
    return index


class Folders:
    """This lists folders on demand, and remembers each listing."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._listed: dict[str, Folder] = {}
        self._find_archive = cache(lambda *above: members.find_archive(above, storage))
        self._tree = cache(self._list_archive)

    def __getitem__(self, path: str) -> Folder:
        """Return a folder's listing, which is empty if the folder does not exist."""
        if path not in self._listed:
            try:
                found = self._list(path)
                # A Delta table's numbered files, such as an index's own, belong to no image.
                is_table = "_delta_log" in found.subfolders and not found.pictures
                self._listed[path] = Folder() if is_table else found
            except (FileNotFoundError, NotADirectoryError):
                self._listed[path] = Folder()
            except (OSError, CbirError, ValueError):
                self._listed[path] = Folder(is_listed=False)
        return self._listed[path]

    def _list(self, path: str) -> Folder:
        if archive := self._find_archive(*paths.archives_above(f"{path}/")):
            return self._tree(archive).get(path, Folder())
        folder = Folder()
        if paths.is_uri(path):
            filesystem, inner = self._storage.open(path)
            for entry in filesystem.get_file_info(fs.FileSelector(inner)):
                if entry.is_file:
                    folder.sizes[entry.base_name] = entry.size
                    folder.times[entry.base_name] = listing.file_time(entry.mtime_ns)
                else:
                    folder.subfolders.add(entry.base_name)
            return folder
        with os.scandir(path or "/") as entries:
            for entry in entries:
                # A name that is not UTF-8 is spelt as the index has it.
                name = paths.storable(entry.name)
                with suppress(OSError):  # A broken link holds nothing.
                    if entry.is_symlink():
                        folder.links[links.target_of(entry.path)] = f"{path}/{name}"
                    if entry.is_dir():
                        folder.subfolders.add(name)
                    else:
                        folder.sizes[name] = (status := entry.stat()).st_size
                        folder.times[name] = listing.file_time(status.st_mtime_ns)
        return folder

    def _list_archive(self, archive: listing.File) -> dict[str, Folder]:
        tree: dict[str, Folder] = defaultdict(lambda: Folder(archive=archive[0]))
        for name, entry in members.entries_of(archive, self._storage).items():
            *above, file = name.split("/")
            path = archive[0]
            for part in above:
                tree[path].subfolders.add(part)
                path += f"/{part}"
            tree[path].sizes[file], tree[path].times[file] = entry.size, archive[2]
            if entry.within:
                tree[path].archive = paths.archives_above(f"{path}/")[-1]
        return tree
