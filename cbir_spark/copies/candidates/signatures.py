"""Proposing candidates: short vectors in which a copy lies near its original."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Flags, Floats, Integers, Rows, concatenate, gather, ranks, take
from cbir_spark.copies.candidates.coarse_correlation import spectrum
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.thresholds import MIN_COARSE_CORRELATION, MIN_COARSE_CORRELATION_IF_NEAR
from cbir_spark.features.channels import CHANNEL
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.features.segmentation import WHOLE

COLUMNS = ("content_hash", "packed")
# How many candidates each signature proposes. Among 250,000 images, four times as many add 0.5%.
# The last finds a recoloured copy that is not turned, which among many images the others miss.
CANDIDATES = {"by_colour": 16, "by_layout": 4, "by_upright_layout": 4}
PAIRS_PER_IMAGE = 5  # When all images are looked up. More would make near-duplicates cost n².

# Whole-image means that survive crops and blur, each weighed by about 0.25 ÷ its usual deviation
# within an image. They tell apart pictures of like colour, grey ones above all.
_TEXTURE = {"spots": 1.0, "coherence": 1.2, "uprightness": 0.8, "contrast": 0.15, "grain": 0.4}
_HASH_FREQUENCIES = 5  # A side, for 25 bits: few enough that near-copies agree in all.
_HASH_BITS = 32  # At most, with the main colour.
_HASH_ZERO = 0.02  # Bars and panels have coefficients of zero, whose signs are noise.
_TARGETS_AT_ONCE = 100_000  # `nearest` has a cost per call and query, so give it this many.


def signatures(rows: Rows) -> Rows:
    """Describe each image by its colour, which survives crops and tilts, and by its layout."""
    palette, mean, layout = (
        PACKING.unpack(rows["packed"], name) for name in ("palette", "mean", "layout")
    )
    texture = mean[:, WHOLE, [CHANNEL[name] for name in _TEXTURE]]
    weights = np.array(list(_TEXTURE.values()), np.float32)
    # The cube root lets small patches of colour count, of which a crop keeps most.
    colour = np.hstack([np.cbrt(palette), texture * weights])
    spectra = spectrum(layout)
    return {
        "content_hash": rows["content_hash"],
        "order": order_of(rows["content_hash"]),
        "by_colour": colour,
        "by_layout": _without_orientation(spectra),
        "by_upright_layout": spectra.reshape(len(spectra), spectra.shape[1] ** 2),
        "perceptual_hash": _perceptual_hashes(spectra, palette),
    }


def order_of(hashes: Iterable[str]) -> Integers:
    """Return numbers that sort as the content hashes do."""
    starts = bytes.fromhex("".join([digest[:16] for digest in hashes]))
    return np.asarray(np.frombuffer(starts, ">u8") >> np.uint64(4), np.int64)


def _perceptual_hashes(spectra: Floats, palettes: Floats) -> Integers:
    """Hash the layout and the main colour, so that most near-duplicates share one hash."""
    signs = spectra[:, :_HASH_FREQUENCIES, :_HASH_FREQUENCIES] > _HASH_ZERO
    bits = signs.reshape(-1, _HASH_FREQUENCIES**2) @ (1 << np.arange(_HASH_FREQUENCIES**2))
    return np.asarray(bits * palettes.shape[1] + palettes.argmax(axis=1), np.int64)


def propose(
    queries: Rows, batches: Iterable[Rows], wanted: dict[str, int], carried: Sequence[str]
) -> dict[str, Rows]:
    """Return a `shortlist` for each signature. Candidates keep their `carried` columns too."""
    lists: dict[str, Rows] = {}
    for targets in gather(batches, _TARGETS_AT_ONCE):
        leads = _leads(targets["order"], targets["perceptual_hash"])
        for name, length in wanted.items():
            parts = [lists[name]] if name in lists else []
            for some in filter(len, (np.flatnonzero(leads), np.flatnonzero(~leads))):
                query, target, distance = nearest(queries[name], targets[name][some], length)
                columns = ("order", "perceptual_hash", *carried)
                found = {column: targets[column][some[target]] for column in columns}
                parts.append(found | {"query": query, "distance": distance})
            if parts:
                lists[name] = shortlist(concatenate(parts), length)
    return lists


def shortlist(found: Rows, wanted: int) -> Rows:
    """Keep each query's `wanted` nearest, and the leaders of as many perceptual hashes.

    So the list reaches past any number of near-duplicates. It is ordered by query and distance.
    """
    found = take(found, np.lexsort((found["order"], found["distance"], found["query"])))
    query = found["query"]
    leads = _leads(found["order"], query << _HASH_BITS | found["perceptual_hash"])
    kept = ranks(query) < wanted
    kept[leads] |= ranks(query[leads]) < wanted
    return take(found, kept)


def _leads(order: Integers, keys: Integers) -> Flags:
    """Say which images have the lowest content hash among those with the same key."""
    groups, distinct = pd.factorize(keys)
    lowest = np.full(len(distinct), np.iinfo(np.int64).max)
    np.minimum.at(lowest, groups, order)
    return np.asarray(order == lowest[groups])


def worth_aligning(scored: pd.DataFrame) -> pd.DataFrame:
    """Return the strongest pairs that may be copies, and each query's best of the rest."""
    is_promising = scored["score"] >= MIN_COARSE_CORRELATION
    rest = scored[~is_promising & (scored["score"] >= MIN_COARSE_CORRELATION_IF_NEAR)]
    rest = rest.assign(score=rest["score"].round(4).clip(upper=MIN_COARSE_CORRELATION - 1e-4))
    rest = rest.sort_values(["score", "content_hash"], ascending=[False, True])
    return pd.concat([_strongest(scored[is_promising]), rest.drop_duplicates("query")])


def _strongest(promising: pd.DataFrame) -> pd.DataFrame:
    """Choose the best pairs from rows of query, content_hash, perceptual_hash and score.

    Near-duplicates stay connected through a few pairs each, and share one place among the leaders.
    """
    by_score = promising.sort_values("score", ascending=False)
    pairs = by_score.drop_duplicates(["query", "content_hash"]).sort_values("content_hash")
    leaders = pairs.drop_duplicates(["query", "perceptual_hash"])
    rounded = (some.assign(score=some["score"].round(4)) for some in (pairs, leaders))
    ranked = (some.sort_values("score", ascending=False, kind="stable") for some in rounded)
    best = (some.groupby("query").head(PAIRS_PER_IMAGE) for some in ranked)
    return pd.concat(best).drop_duplicates(["query", "content_hash"])


def _without_orientation(coefficients: Floats) -> Floats:
    """Undo what a mirror or a turn does: negating odd frequencies, and swapping the axes."""
    odd = np.arange(coefficients.shape[-1]) % 2 == 1
    unsigned = np.where(odd[:, None] | odd, abs(coefficients), coefficients)
    rows, columns = np.triu_indices(len(odd), 1)
    one, other = unsigned[:, rows, columns], unsigned[:, columns, rows]
    diagonal = np.diagonal(unsigned, axis1=1, axis2=2)[:, 1:]
    return np.hstack([np.maximum(one, other), np.minimum(one, other), diagonal])
