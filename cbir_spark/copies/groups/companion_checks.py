"""Tell the search for duplicates what it needs to know of samples and their companions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, groupby, product

import numpy as np
import pandas as pd

from cbir_spark.copies.pairs import ENDS
from cbir_spark.copies.workers import Workers
from cbir_spark.files.companions.contents import hash_files
from cbir_spark.files.companions.links import links_under
from cbir_spark.files.companions.naming import LOSSLESS_NAME
from cbir_spark.files.companions.samples import Sample, annotation_paths, find_samples
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Progress, metered

_FILES_TOGETHER = 20_000


def samples_of(
    paths: Iterable[str], workers: Workers, progress: Progress, sources: Sequence[str] = ()
) -> dict[str, Sample]:
    """Return the sample of each file, by its path.

    `sources` are the indexed folders, which are searched for symbolic links to the files.
    """
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in sorted(paths):
        by_folder[path.rpartition("/")[0]].append(path)
    # Sibling folders need the same listings, so they go together unless they are large.
    together: list[list[str]] = []
    for _, siblings in groupby(sorted(by_folder, key=_parent), _parent):
        together.append([])
        for folder in siblings:
            together += [[]] * (len(together[-1]) >= _FILES_TOGETHER)
            together[-1] += by_folder[folder]
    find = partial(_find_samples, links_under(sources) if together else {})
    with metered(progress, "Listed", len(together), "sets of folders") as meter:
        found = workers.map_files(find, together, meter)
    by_image = {sample.image: sample for sample in found}  # Two tasks may find the same sample.
    in_order = chain(*together)
    return {path: by_image[sample.image] for path, sample in zip(in_order, found, strict=True)}


def _parent(folder: str) -> str:
    return folder.rpartition("/")[0]


def _find_samples(
    links: Mapping[str, str], by_parent: Sequence[list[str]], storage: Storage
) -> list[Sample]:
    return find_samples(list(chain(*by_parent)), storage, links)


def may_be_masks(files: pd.DataFrame) -> pd.Series:
    """Flag the files that are flat or lossless."""
    return files["is_flat"] | files["path"].str.contains(LOSSLESS_NAME).astype(bool)


def annotated_pictures(
    files: pd.DataFrame, pairs: pd.DataFrame, workers: Workers, progress: Progress
) -> dict[str, set[str]]:
    """Return the images that each paired picture annotates, if its files are all masks or the like.

    Pictures go by their content hashes, and one that is not indexed by its path.
    """
    paired = files[files["content_hash"].isin(pairs[ENDS].to_numpy().ravel())]
    # No folder is listed for a pair with an ordinary photo in it.
    like_masks = paired["content_hash"][may_be_masks(paired)]
    ends = pairs[ENDS][pairs[ENDS].isin(set(like_masks)).all(axis=1)]
    paired = paired[paired["content_hash"].isin(ends.to_numpy().ravel())]
    if paired.empty:
        return {}
    samples = samples_of(paired["path"][~paired["is_row"]], workers, progress)
    is_annotation = paired["path"].isin(annotation_paths(samples.values()))
    hash_of = dict(zip(files["path"], files["content_hash"], strict=True))
    found, pictures = defaultdict(set), paired["content_hash"][~is_annotation]
    for path in paired["path"][~paired["content_hash"].isin(pictures)]:
        found[hash_of[path]].add(hash_of.get(samples[path].image, samples[path].image))
    return dict(found)


def without_unrelated_masks(pairs: pd.DataFrame, annotated: Mapping[str, set[str]]) -> pd.DataFrame:
    """Drop the pairs of masks whose photos are no pair. However alike, they have two originals."""
    if not annotated:
        return pairs
    known = set(map(tuple, pairs[ENDS].to_numpy()))

    def is_related(first: str, second: str) -> bool:
        if first not in annotated or second not in annotated:
            return True
        photos = product(annotated[first], annotated[second])
        return any(one == other or tuple(sorted((one, other))) in known for one, other in photos)

    return pairs[np.array([is_related(*ends) for ends in pairs[ENDS].to_numpy()], bool)]


def companion_hashes(
    files: pd.DataFrame, samples: Mapping[str, Sample], workers: Workers, progress: Progress
) -> dict[str, str]:
    """Hash each companion that has one of its role and size beside a copy of its image.

    `files` has `source_hash`. A companion with several names is left out, so that it stays.
    """
    alike = defaultdict(set)
    for path, source in files[["path", "source_hash"]].values:
        if path in samples and samples[path].image == path:
            for companion in samples[path].companions:
                alike[source, companion.role, companion.size].add((companion.path, companion.size))
    wanted = sorted({file for some in alike.values() if len(some) > 1 for file in some})
    with metered(progress, "Read", len(wanted), "companions") as meter:
        contents = workers.map_files(hash_files, wanted, meter)
    names = Counter(one.real_path for one in contents)
    return {one.path: one.content_hash for one in contents if names[one.real_path] == 1}
