"""Choosing the files that travel with each picture."""

import os
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache

import pandas as pd

from cbir_spark.curation.export.layout import stem_of
from cbir_spark.curation.export.parcels import Parcel, Part, is_image
from cbir_spark.curation.export.selection import Selection
from cbir_spark.curation.export.sources import Sources
from cbir_spark.files import paths
from cbir_spark.files.archives.opened import is_table
from cbir_spark.files.companions import naming
from cbir_spark.files.companions.naming import Name
from cbir_spark.files.companions.samples import Companion
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.progress import Progress


class _Remark(Enum):
    """What a user is told of some companions. A doubt keeps a copy, but publishes no invoice."""

    OUTSIDE = "annotations outside the sources are exported too"
    FAILED = "companions could not be indexed, and are exported as they are"
    NAMESAKE = (
        "files outside the sources are named like images, and are not exported unless you index "
        "their folder too"
    )
    LOOSE = "files share only a number or a word with an image, and are not exported"
    EXCLUDED = "companions are excluded from the index, and are not exported"


_TRAVEL = (None, _Remark.OUTSIDE, _Remark.FAILED)


class Packer:
    def __init__(
        self, selection: Selection, failed: pd.Series, sources: Sources, exclusions: Exclusions
    ) -> None:
        self._selection, self._failed, self._is_inside = (
            selection,
            set(failed),
            cache(sources.around),
        )
        facts = selection.files[list(Part._fields)].astype(object)
        parts = map(Part._make, facts.where(facts.notna(), None).to_numpy().tolist())
        self._indexed = {part.path: part for part in parts}
        self._remarks = {
            one.path: self._remark(one, sample.image)
            for sample in {sample for sample in selection.samples.values() if sample.companions}
            for one in sample.companions
            if one.path in selection.followers or self._is_other_file(one)
        }
        listed = sorted(self._remarks)
        for path, is_excluded in zip(listed, exclusions.names(listed), strict=True):
            self._remarks[path] = _Remark.EXCLUDED if is_excluded else self._remarks[path]
        self.companions = {path for path, remark in self._remarks.items() if remark in _TRAVEL}

    def parcels(self, pictures: Sequence[str]) -> Iterator[Parcel]:
        facts = self._selection.pictures.loc[list(pictures), ["split", "label"]].astype(object)
        rows, samples = (
            facts.where(facts.notna(), None).to_numpy().tolist(),
            self._selection.samples,
        )
        for path, (split, label) in zip(pictures, rows, strict=True):
            companions = [
                self._indexed.get(one.path) or Part(one.path, one.size, None, one.modified)
                for one in _each_once(samples[path].companions if path in samples else ())
                if one.path in self.companions
            ]
            yield Parcel((self._indexed[path], *companions), split, label)

    def warn(self, progress: Progress) -> None:
        for remark in _Remark:
            if some := sorted(path for path, own in self._remarks.items() if own == remark):
                progress(f"{len(some):,} {remark.value}, such as {some[0]}")
        folders = {path.rpartition("/")[0] for path in self._selection.pictures.index}
        archives = (one for folder in folders for one in paths.archives_above(f"{folder}/"))
        if tables := sorted(filter(is_table, archives)):
            progress(
                f"Of tables such as {tables[0]}, only the images are exported: no other column"
            )

    def _is_other_file(self, companion: Companion) -> bool:
        """Say whether it is no picture and no link: not indexed, and no spoilt image either."""
        is_reference = companion.modified is None and companion.is_doubtful
        is_unsure = companion.is_doubtful or companion.may_be_a_copy
        is_spoilt = companion.path in self._failed and is_unsure
        return not (companion.path in self._indexed or is_reference or is_spoilt)

    def _remark(self, companion: Companion, image: str) -> _Remark | None:
        (folder, _, name), (home, _, own) = companion.path.rpartition("/"), image.rpartition("/")
        is_annotation = naming.lies_among_annotations(folder) or naming.names_an_annotation(
            name.rpartition(".")[0]
        )
        has_its_key = Name.of(name).key == Name.of(own).key
        if companion.is_doubtful and not (is_annotation or has_its_key):
            return _Remark.LOOSE
        if folder != home and not self._is_inside(folder):
            # Here a number is not enough, but for a mask: labels/order_1.pdf may be anyone's.
            is_its_own = not companion.is_doubtful and (is_image(name) or stem_of(own) in name)
            is_certain = is_annotation and (has_its_key or is_its_own)
            return _Remark.OUTSIDE if is_certain else _Remark.NAMESAKE
        return _Remark.FAILED if companion.path in self._failed else None


def _each_once(companions: Sequence[Companion]) -> list[Companion]:
    """Of the names that links give to one file, keep that by which it belongs most surely."""
    if not any(one.refers_to for one in companions):
        return list(companions)
    by_file: dict[str, Companion] = {}
    for one in sorted(companions, key=lambda one: (one.is_doubtful, one.modified is None)):
        by_file.setdefault(os.path.realpath(one.path), one)
    return list(by_file.values())
