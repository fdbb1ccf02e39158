"""What users would otherwise reach for."""

import imagehash
import numpy as np
import pdqhash
from PIL import Image

PHASH_BITS, PDQ_BITS = 8, 31  # The usual distances within which each calls a pair a copy.


def phash(path):
    return imagehash.phash(Image.open(path)).hash.ravel()


def pdq(path):
    return pdqhash.compute(np.asarray(Image.open(path).convert("RGB")))[0].astype(bool)


def phash_8_ways(path):
    image = Image.open(path)
    turned = [image, *(image.transpose(turn) for turn in Image.Transpose)]
    return np.array([imagehash.phash(one).hash.ravel() for one in turned])


def pdq_8_ways(path):
    return np.array(pdqhash.compute_dihedral(np.asarray(Image.open(path).convert("RGB")))[0], bool)


def hamming(first, second):
    """(first, second): differing bits."""
    signs = [np.asarray(bits, np.float32) * 2 - 1 for bits in (first, second)]
    return (signs[0].shape[-1] - signs[0] @ signs[1].T) / 2


def hsv_histogram(path):
    """18×3×3 bins, as roots, so that the Euclidean distance is Hellinger's."""
    pixels = np.asarray(Image.open(path).convert("RGB").convert("HSV")).reshape(-1, 3)
    bins = (pixels.astype(int) * (18, 3, 3) // 256) @ (9, 3, 1)
    return np.sqrt(np.bincount(bins, minlength=162) / len(bins))
