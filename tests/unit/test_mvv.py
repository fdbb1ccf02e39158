import numpy as np
import pytest
from scipy import stats

from cbir_spark.stats import mvv


def contaminated(share, seed=0, count=200, features=8):
    points = np.random.default_rng(seed).normal(size=(count, features))
    points[: round(share * count)] += 50
    return points


@pytest.mark.parametrize("share", [0, 0.2, 0.45])
def test_the_centre_resists_outliers_up_to_nearly_half(share):
    points = contaminated(share)
    assert np.linalg.norm(mvv.mvv(points).centre) < 1
    assert np.linalg.norm(mvv.classical(points).centre) > 100 * share


def test_distances_of_normal_data_follow_chi_square():
    points = contaminated(0, count=2000, features=4)
    beyond = mvv.mvv(points).distances(points) ** 2 > stats.chi2.isf(0.05, 4)
    assert 0.03 < beyond.mean() < 0.09


def test_units_do_not_matter():
    points, units = contaminated(0.2), np.geomspace(1, 1000, 8)
    assert mvv.mvv(points * units).distances(points * units) == pytest.approx(
        mvv.mvv(points).distances(points)
    )


def test_constant_features_give_finite_distances():
    points = contaminated(0.1)
    points[:, :3] = 1
    assert np.isfinite(mvv.mvv(points).distances(points)).all()


@pytest.mark.parametrize(("count", "wrong"), [(3, 1), (10, 3), (50, 15)])
def test_a_few_examples_resist_wrong_ones(count, wrong):
    points = contaminated(wrong / count, count=count, features=21)
    assert mvv.shrunk_mvv(points, np.eye(21), 10).centre == pytest.approx(
        points[wrong:].mean(axis=0), abs=0.7
    )
