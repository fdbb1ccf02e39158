import unicodedata

import pytest
from pictures import blobs, save

from cbir_spark import CbirError
from cbir_spark.engines.choice import engine_for
from cbir_spark.files import paths
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing.sources import ListedFiles


@pytest.fixture
def root(tmp_path, monkeypatch):
    """`x/photos` is a link to `disk`, in which `shared` is a link to `elsewhere`."""
    for name in ("disk/a", "disk/private/b", "disk/café [2019-03]/c", "elsewhere/secret/d"):
        save(blobs(1), tmp_path / f"{name}.jpg")
    (tmp_path / "x").mkdir()
    (tmp_path / "x/photos").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/shared").symlink_to(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path / "x")
    monkeypatch.setenv("HOME", str(tmp_path / "x"))
    return tmp_path


def run(exclusions, source, added=()):
    """The names that stay out, and the exclusions as the table would then give them back."""
    files = ListedFiles(engine_for(None), [paths.canonical(source)], None)
    exclusions = exclusions.changed(added, ()).anchored(files.files.index.tolist(), files.roots)
    names = "".join(path[-5] for path in sorted(files.files.index[files.excluded(exclusions)]))
    return names, Exclusions.stored(exclusions.properties())


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("ROOT/x/photos/private", "b"),
        ("file:ROOT/x/photos/private/", "b"),
        ("ROOT/x/photos/priv*/*.jpg", "b"),
        ("photos/private", "b"),
        ("../x/photos/private", "b"),
        ("~/photos/private", "b"),
        ("private", "b"),
        ("café [2019-03]", "c"),
        (unicodedata.normalize("NFD", "ROOT/x/photos/café [2019-03]"), "c"),
        ("ROOT/elsewhere/secret", "d"),
        ("photos/shared/secret", "d"),
        ("ROOT/x/photos/priv", ""),
    ],
)
def test_a_folder_stays_out_however_it_is_spelt_and_wherever_the_next_run_starts(
    root, monkeypatch, glob, names
):
    first, stored = run(Exclusions({}), "photos", [glob.replace("ROOT", str(root))])
    monkeypatch.chdir("/")
    assert first == run(stored, root / "disk")[0] == names
    assert run(stored, root / "disk/private")[0] == names * (names == "b")
    assert run(stored, root / "disk")[1] == stored


@pytest.mark.parametrize("glob", ["ROOT/x/photos/private", "ROOT/x/*/private"])
def test_an_exclusion_follows_a_link_that_is_pointed_elsewhere(root, glob):
    _, stored = run(Exclusions({}), "photos", [glob.replace("ROOT", str(root))])
    save(blobs(1), root / "tonight/private/e.jpg")
    (root / "x/photos").unlink()
    (root / "x/photos").symlink_to(root / "tonight")
    assert run(stored, "photos")[0] == "e"


@pytest.mark.parametrize("glob", ["ROOT/*/private", "disk/private", "ROOT/**/private/*.jpg"])
def test_an_exclusion_that_starts_above_a_moved_folder_moves_with_it(root, tmp_path_factory, glob):
    _, stored = run(Exclusions({}), root, [glob.replace("ROOT", str(root))])
    new = (root / "disk").rename(tmp_path_factory.mktemp("far") / "away")
    assert run(stored.moved(str(root / "disk"), str(new)), new)[0] == "b"


def test_an_empty_glob_is_refused():
    with pytest.raises(CbirError, match="empty"):
        Exclusions({}).changed([""], ())
