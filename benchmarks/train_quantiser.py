"""Train the keypoints' quantiser, and write it into the package.

    train_quantiser.py PHOTOS...

PHOTOS are folders of JPEGs that no benchmark scores. docs/parts.md names those of the shipped one.
Raise the version of the feature set `keypoints` afterwards.
"""

import argparse
from dataclasses import asdict, replace
from multiprocessing import Pool
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from scipy.stats import special_ortho_group

from cbir_spark.features.keypoints import quantiser, records
from cbir_spark.features.keypoints.description import describe, mirrored
from cbir_spark.features.keypoints.quantiser import CENTROIDS, DIMENSIONS, HALF, Quantiser
from cbir_spark.imaging.filters import one_thread

WINDOWS, MAX_DESCRIPTORS, ROUNDS = 14, 500_000, 12
SMALLEST_FILE = 25_000  # Bytes. Smaller ones are icons and previews.
WHITENING = 0.25  # The power of its variance that divides a dimension. A full half amplifies noise.


@one_thread()
def descriptors_of(path):
    """Return the descriptors of windows of every size that the photo has the pixels for."""
    photo, rng, found = Image.open(path).convert("L"), Random(path.name), []
    longest = min(photo.size)
    for _ in range(min(WINDOWS, 1 + photo.width * photo.height // records.SIDE**2)):
        side = longest * min(records.SIDE / longest, 1) ** rng.random()
        left, top = (rng.uniform(0, length - side) for length in photo.size)
        window = photo.resize((records.SIDE,) * 2, box=(left, top, left + side, top + side))
        found.append(describe(np.asarray(window, np.float32), records.KEYPOINTS).descriptors)
    return np.concatenate(found)


def k_means(points, rng):
    """Return the centroids. SciPy's kmeans2 finds the same ones, in four times as long."""
    centres = points[rng.choice(len(points), CENTROIDS, replace=False)]
    for _ in range(ROUNDS):
        lengths = np.square(centres).sum(axis=1) / 2
        parts = np.array_split(points, len(points) // 256)
        nearest = np.concatenate([(part @ centres.T - lengths).argmax(axis=1) for part in parts])
        sizes = np.bincount(nearest, minlength=CENTROIDS)
        sums = np.column_stack([np.bincount(nearest, one, CENTROIDS) for one in points.T])
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres


def train(descriptors, rng):
    mean = descriptors.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(descriptors.T))
    # Dealt in turn to the two halves, so that each has as much of the variance.
    dealt = np.argsort(-variances)[:DIMENSIONS]
    dealt[: 2 * HALF] = dealt[: 2 * HALF].reshape(-1, 2).T.ravel()
    projection = (axes[:, dealt] / variances[dealt] ** WHITENING).astype(np.float32)
    halves = np.hsplit((descriptors - mean) @ projection[:, : 2 * HALF], 2)
    centroids = np.stack([k_means(np.ascontiguousarray(half), rng) for half in halves])
    rotation = special_ortho_group.rvs(DIMENSIONS, random_state=rng).astype(np.float32)
    trained, some = Quantiser(mean, projection, centroids, rotation, None), descriptors[:30_000]
    inputs = trained.decoder_inputs(*(codes[:, 0] for codes in trained.encode(some)))
    return replace(trained, decoder=np.linalg.lstsq(inputs, some, rcond=None)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    files = (file for folder in parser.parse_args().photos for file in folder.rglob("*.jp*g"))
    by_size = {file.stat().st_size: file for file in sorted(files)}  # Links and copies count once.
    paths, rng = (
        [by_size[size] for size in sorted(by_size) if size > SMALLEST_FILE],
        np.random.default_rng(0),
    )
    with Pool() as pool:
        found = np.concatenate(pool.map(descriptors_of, paths))
    print(f"{len(found):,} descriptors from {len(paths)} photos")
    descriptors = rng.permutation(np.concatenate([found, mirrored(found)]))[:MAX_DESCRIPTORS]
    arrays = asdict(train(descriptors, rng))
    np.savez_compressed(
        str(quantiser.FILE), **{name: one.astype(np.float16) for name, one in arrays.items()}
    )


if __name__ == "__main__":
    main()
