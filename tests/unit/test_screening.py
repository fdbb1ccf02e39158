"""Clusters, which keep screening from comparing every pair."""

import numpy as np
import pytest
from pictures import photo, save
from PIL import Image
from tables import rows_of, write_index

from cbir_spark import Searcher
from cbir_spark.arrays import count, take
from cbir_spark.copies.candidates import clusters, coarse_correlation, signatures
from cbir_spark.engines import pool
from cbir_spark.table import schema


class Variations:
    """A collection of mixtures of real statistics, in which each odd row is near the one before."""

    def __init__(self, rows, size):
        rng, real = np.random.default_rng(0), schema.from_arrow(rows.select(["packed"]))["packed"]
        shares = rng.dirichlet(np.full(len(real), 0.05), size // 2).repeat(2, axis=0)
        shares[1::2] = 0.95 * shares[1::2] + 0.05 * rng.permutation(shares[1::2])
        hashes = np.array([f"{number:064x}" for number in rng.permutation(size)], object)
        self.rows = {"packed": (shares @ real).astype(np.int16), "content_hash": hashes}

    def sample(self, columns, size):
        return take(self.rows, np.argsort(self.rows["content_hash"])[:size])


def test_ten_times_the_images_take_under_twenty_times_the_comparisons(rows, monkeypatch):
    monkeypatch.setattr(clusters, "IMAGES_IN_A_CLUSTER", 25)  # As many as among 250,000 images.
    comparisons = []
    for size in (2500, 25_000):
        collection = Variations(rows, size)
        described = signatures.signatures(collection.rows)
        described |= dict.fromkeys(["sketch", "spectrum"], np.zeros(size))
        blocks = list(
            clusters.Clusters.of(collection, size).blocks(described | {"order": np.arange(size)})
        )
        comparisons.append(sum(count(block.own) * count(block.targets) for block in blocks))
        assert sum(count(block.own) for block in blocks) == 2 * size
        met = [
            one.own["order"][np.isin(one.own["order"] ^ 1, one.targets["order"])] for one in blocks
        ]
        assert len(np.unique(np.concatenate(met))) >= 0.99 * size
    assert comparisons[1] < 20 * comparisons[0]


def test_clusters_and_worker_processes_change_no_group(searcher, monkeypatch):
    alone = list(searcher.duplicates())
    monkeypatch.setattr(clusters, "IMAGES_IN_A_CLUSTER", 4)
    monkeypatch.setattr(pool, "SECONDS_ALONE", 0)
    assert list(searcher.duplicates()) == alone
    assert len(alone) >= 12


@pytest.mark.parametrize("images", [0, 1, 3])
def test_an_index_with_nothing_to_screen_has_no_groups(images, tmp_path):
    (tmp_path / "notes.txt").write_text("No image")
    for number in range(images):
        save(Image.new("L", (40, 40), 90 * number), tmp_path / f"{number}.png")
    groups = Searcher(write_index(tmp_path / "index", rows_of(tmp_path))).duplicates()
    assert (len(groups), groups.freed_bytes) == (0, 0)


def test_the_kernel_finds_the_fit_that_trying_every_window_and_orientation_does():
    pixels = np.asarray(photo("astronaut").convert("L").resize((32, 32)))
    rng = np.random.default_rng(0)
    spectra = coarse_correlation.spectrum(rng.random((40, 8, 8), np.float32))
    (views,) = coarse_correlation._Views.each(pixels[None])
    row, place = np.divmod(np.arange(46 * 48), 48)
    is_window = (place < 45) | (row == 45)
    windows = views.spectra(row[is_window], place[is_window]).reshape(-1, 36).T.astype(float)
    windows *= coarse_correlation._WHITENING.reshape(-1, 1)
    windows /= np.linalg.norm(windows, axis=0) + 1e-3
    windows[:, 0] *= 1.01
    every = (coarse_correlation._in_each_orientation(spectra) @ windows).reshape(40, -1)
    scores, fits = coarse_correlation.best_fits(pixels, spectra)
    assert scores == pytest.approx(every.max(axis=1), abs=1e-5)
    assert fits.tolist() == every.argmax(axis=1).tolist()
    assert len(set(fits // windows.shape[1])) == 8


def test_a_score_does_not_depend_on_the_pictures_that_are_scored_with_it():
    rng = np.random.default_rng(0)
    sketches = rng.integers(0, 256, (70, 32, 32), np.uint8)
    spectra = coarse_correlation.spectrum(rng.random((200, 8, 8), np.float32))
    outer = np.sort(rng.integers(0, 70, 200))
    alone = [
        coarse_correlation.best_fits(sketches[one], spectra[[at]]) for at, one in enumerate(outer)
    ]
    together = coarse_correlation.best_scores(sketches, outer, spectra)
    assert together.tolist() == [scores[0] for scores, _ in alone]
    assert not len(coarse_correlation.best_scores(sketches, outer[:0], spectra[:0]))


@pytest.mark.parametrize("corner", [0, 3, 6])
def test_a_crop_of_a_symmetric_picture_is_not_turned(corner):
    rings = 128 + 100 * np.cos(np.hypot(*np.mgrid[-15.5:16, -15.5:16]) / 2.5)
    crop = Image.fromarray(rings[corner : corner + 26, 3:29].astype(np.float32))
    layout = np.asarray(crop.resize((8, 8), Image.Resampling.BILINEAR))
    spectra = coarse_correlation.spectrum(layout[None])
    _, (fit,) = coarse_correlation.best_fits(rings.round().astype(np.uint8), spectra)
    assert (np.diag(coarse_correlation.alignment(fit)) > 0.5).all()
