"""Choose the file that replaces each redundant one. A sample is redundant only as a whole.

Samples are taken in the order of their claims. One can be deleted if a sample that stays has its
picture, its label and the bytes of each of its companions. Otherwise it stays too.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from cbir_spark.copies.inspection import State
from cbir_spark.files.companions.samples import Companion, Sample, annotation_paths

Annotation = tuple[str | None, str]  # A companion's role and hash, or None and a label.


class KeptFor(StrEnum):
    COMPANIONS = "companions"
    LABEL = "label"


class Candidate(NamedTuple):
    """A candidate is a file that has copies."""

    path: str
    content_hash: str
    source_hash: str  # The hash of the picture that makes it redundant, or else its own hash.
    state: str
    has_other_names: bool
    is_flat: bool  # Its picture has large flat areas, as a mask has.
    label: str | None
    supported_label: str | None  # Its neighbours vote for this label beyond doubt.

    @property
    def is_verified(self) -> bool:
        return self.state in (State.INTACT, State.ROW)

    @property
    def may_go(self) -> bool:
        return self.is_verified and not self.has_other_names

    def is_replaced_by(self, other: "Candidate") -> bool:
        """Say whether another file holds this one's picture, and was read in this run.

        A DataFrame's row has no file to read, so an identical row may replace it.
        """
        if other.content_hash == self.content_hash and self.state == State.ROW:
            return other.is_verified
        has_picture = other.content_hash in (self.content_hash, self.source_hash)
        return has_picture and other.state == State.INTACT


class Replacements:
    """This decides which files can be deleted, and which file replaces each.

    `files` come with the best claim to stay first, and `hashes` are those of the companions, by
    path.
    """

    def __init__(
        self, files: Iterable[Candidate], samples: Mapping[str, Sample], hashes: Mapping[str, str]
    ) -> None:
        self.goes_for: dict[str, str] = {}  # This maps a redundant file's path to its keeper's.
        self.leaves_sample: set[str] = set()  # Another form of their own image replaces these.
        self.kept_for: dict[str, KeptFor] = {}
        in_order = sorted(files, key=lambda file: file.content_hash != file.source_hash)
        self._places = {file: place for place, file in enumerate(in_order)}
        self._by_path, self._hashes = {file.path: file for file in in_order}, hashes
        self._holders: dict[tuple[str, Annotation | None], list[Candidate]] = defaultdict(list)
        self._annotations: dict[Candidate, dict[Annotation, str]] = {}

        for distinct in set(samples.values()):
            doubtful = (one.path for one in distinct.companions if one.is_doubtful)
            self.kept_for |= dict.fromkeys(doubtful, KeptFor.COMPANIONS)
        annotations, judged = annotation_paths(samples.values()), set[str]()
        for file in in_order:
            if (sample := samples.get(file.path)) is None:
                self._judge(file, [], True)
            elif file.path in annotations and sample.image in samples:
                continue  # A mask is judged with its photo, in the photo's turn.
            elif sample.image not in judged:
                judged.add(sample.image)
                self._judge_sample(sample)
        for spare, keeper in self.goes_for.items():
            self.goes_for[spare] = self.goes_for.get(keeper, keeper)

    def _judge_sample(self, sample: Sample) -> None:
        image = self._drop_copies_within(sample)
        companions = [
            one for one in sample.companions if one.path != image and one.path not in self.goes_for
        ]
        if file := self._by_path.get(image):
            may_be_a_mask = sample.is_named_as_annotation and file.is_flat
            self._judge(file, companions, sample.is_known and not may_be_a_mask)
        for companion in companions:
            if (file := self._by_path.get(companion.path)) and file.path not in self.goes_for:
                self._keep(file, self._annotations.get(file, {}))
                self.kept_for[file.path] = KeptFor.COMPANIONS

    def _drop_copies_within(self, sample: Sample) -> str:
        """Replace a.png by a.jpg, or the reverse. Return the image that keeps the companions."""
        named = {one.refers_to for one in sample.companions}
        if (image := self._by_path.get(sample.image)) is None:
            return sample.image
        paths = (one.path for one in sample.companions if one.may_be_a_copy and not one.is_doubtful)
        others = (self._by_path[path] for path in paths if path in self._by_path)
        files = image, *(one for one in others if one.source_hash == image.source_hash)
        # The other companions find the image by its folder and stem, so its keeper must have both.
        is_alone = all(one.may_be_a_copy and not one.is_doubtful for one in sample.companions)
        stem = os.path.splitext(sample.image)[0]
        kept: list[Candidate] = []
        for file in sorted(files, key=self._places.__getitem__):
            keepers = (
                one
                for one in kept
                if file.is_replaced_by(one) and one.label == file.label
                if file != image or is_alone or os.path.splitext(one.path)[0] == stem
            )
            if (
                file.may_go
                and not (file.path in named or file.path in self.kept_for)
                and (keeper := next(keepers, None))
            ):
                self.goes_for[file.path] = keeper.path
                self.leaves_sample.add(file.path)
            else:
                kept.append(file)
        return self.goes_for.get(sample.image, sample.image)

    def _judge(self, file: Candidate, companions: list[Companion], is_known: bool) -> None:
        read = [one for one in companions if one.path in self._hashes]
        own: dict[Annotation, str] = {(one.role, self._hashes[one.path]): one.path for one in read}
        rows = [self._by_path[one.path] for one in companions if one.path in self._by_path]
        may_part = is_known and len(own) == len(companions) and all(one.may_go for one in rows)
        may_part &= not any(one.is_doubtful for one in companions)
        if file.may_go and may_part and file.path not in self.kept_for:
            labels = [file.label, file.supported_label or file.label] if file.label else [None]
            for label in dict.fromkeys(labels):
                needed = own | ({(None, label): ""} if label else {})
                if keeper := self._holder(file, needed):
                    theirs = self._annotations[keeper]
                    self.goes_for[file.path] = keeper.path
                    self.goes_for |= {path: theirs[part] for part, path in own.items()}
                    return
        if file.may_go and self._holder(file, {}):
            is_label = may_part and self._holder(file, own)
            self.kept_for[file.path] = KeptFor.LABEL if is_label else KeptFor.COMPANIONS
        self._keep(file, own | ({(None, file.label): ""} if file.label else {}))

    def _holder(self, file: Candidate, needed: Mapping[Annotation, str]) -> Candidate | None:
        """Find a kept file that has this one's picture and annotations."""
        for digest in dict.fromkeys([file.source_hash, file.content_hash]):
            # Starting from the rarest annotation stays linear among many different captions.
            fewest = min((self._holders[digest, part] for part in (None, *needed)), key=len)
            for keeper in fewest:
                theirs = self._annotations[keeper]
                if file.is_replaced_by(keeper) and all(
                    part in theirs and self._is_row_replaced(path, theirs[part])
                    for part, path in needed.items()
                ):
                    return keeper
        return None

    def _is_row_replaced(self, companion: str, other: str) -> bool:
        """Say whether a companion is replaced.

        If it has a row of its own, the other needs one too.
        """
        file, keeper = self._by_path.get(companion), self._by_path.get(other)
        return file is None or (keeper is not None and file.is_replaced_by(keeper))

    def _keep(self, file: Candidate, annotations: dict[Annotation, str]) -> None:
        if file.is_verified:
            self._annotations[file] = annotations
            for part in (None, *annotations):
                self._holders[file.content_hash, part].append(file)
