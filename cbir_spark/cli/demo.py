"""A small collection from scikit-image's photographs: indexed, searched and cleaned."""

import io
import shlex
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Annotated

from PIL import Image, ImageOps
from typer import Option

from cbir_spark.api.image_index import ImageIndex
from cbir_spark.cli.common import Engines, on_engine
from cbir_spark.cli.printing import Format, print_rows, say, write_page
from cbir_spark.engines.choice import Choice
from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.errors import CbirError
from cbir_spark.files import writing

# All are CC0 or in the public domain. scikit-image's documentation credits each.
_PHOTOS = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "rocket": "rocket.jpg",
    "galaxies": "hubble_deep_field.jpg",
    "retina": "retina.jpg",
    "brick": "brick.png",
    "grass": "grass.png",
    "gravel": "gravel.png",
}
_QUERIES = ("cat", "coffee", "rocket")
_DETAILS = 7
_TESTED, _SHARES = ("detail-1", "tilted"), "train=78,val=11,test=11"
_MARKER = ".cbir-demo"


def demo(
    folder: Annotated[
        Path, Option(metavar="DIR", help="Where to put the images, index and galleries.")
    ] = Path("demo"),
    engine: Engines = Choice.AUTO,
) -> None:
    """Build a small collection, index it, search it, and export it with no leaks."""
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise CbirError(f"{folder} already holds other files: name a new folder with --folder.")
    write_collection(folder)
    on_engine(engine, partial(_index_and_search, folder))


def _index_and_search(folder: Path, spark: SparkSession | None) -> None:
    index = ImageIndex(spark, folder / "index", progress=say)
    index.update(folder / "photos", features="keypoints")
    hits = index.search(folder / "queries", top=7)
    write_page(index.duplicates().to_html(), folder / "duplicates.html")
    parts = index.search(folder / "reuses", parts=True, where="path LIKE '%/original.jpg'")
    write_page(parts.to_html(), folder / "parts.html")
    print_rows(hits.to_pandas(), Format.TABLE, heading="query")
    print()
    print_rows(parts.to_pandas()[["query", "path", "p_value", "relation"]], Format.TABLE, "query")
    write_page(hits.to_html(), folder / "gallery.html")
    _clean(index, folder)
    # By its own path, since `make demo` runs it with no environment activated.
    beside = Path(sys.executable).with_name("cbir")
    program = beside if beside.exists() else "cbir"
    serving = shlex.join([str(program), "serve", "--index", str(folder / "index")])
    say(f"To explore, search and review it in the browser, run: {serving}")


def _clean(index: ImageIndex, folder: Path) -> None:
    """Show the leaks of a careless split, and export one that has none."""
    photos = sorted(folder.glob("photos/*/*"))
    careless = {str(one): "test" if one.stem in _TESTED else "train" for one in photos}
    leaks = index.leaks(splits=careless)
    say(leaks.summary)
    write_page(leaks.to_html(), folder / "leaks.html")
    done = index.export(folder / "clean", labels="folder", split=_SHARES, overwrite=True)
    say(done.summary)


def write_collection(folder: Path) -> None:
    """Write each photo, some details of it and, for a few, edited copies."""
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise CbirError(
            "The demo takes its photographs from scikit-image: install cbir-spark[demo]."
        )
    (folder / "queries").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    rng, photos = Random(0), {}
    for name, file in _PHOTOS.items():
        photo = Image.open(Path(package.origin).parent / "data" / file).convert("RGB")
        photo.thumbnail((640, 640))
        photos[name] = photo
        versions = {"original": photo} | {
            f"detail-{number}": _detail(photo, rng) for number in range(1, _DETAILS + 1)
        }
        if name in _QUERIES:
            _save(
                ImageOps.mirror(_detail(photo, rng, side=0.5)), folder / "queries" / f"{name}.jpg"
            )
            versions["tilted"] = ImageOps.crop(
                photo.rotate(6, Image.Resampling.BICUBIC), photo.height // 10
            )
            versions["bordered"] = ImageOps.pad(photo, (700, 700), color="black")
            versions["grey"] = photo.convert("L")
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        for version, image in versions.items():
            _save(image, folder / "photos" / name / f"{version}.jpg")
    _write_reuses(photos, folder / "reuses")


def _write_reuses(photos: dict[str, Image.Image], folder: Path) -> None:
    """Write a crop and a collage, to be searched by part."""
    folder.mkdir(exist_ok=True)
    tilted = photos["astronaut"].rotate(20, Image.Resampling.BICUBIC)
    _save(tilted.crop((110, 50, 330, 270)), folder / "crop.jpg", quality=75)
    collage = Image.new("RGB", (720, 560), "#f4efe6")
    for name, corner, degrees in (
        ("coffee", (10, 10), 6),
        ("rocket", (350, 40), -8),
        ("cat", (160, 280), 3),
    ):
        piece = ImageOps.contain(photos[name], (340, 340)).convert("RGBA")
        piece = piece.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
        collage.paste(piece, corner, piece)
    _save(collage, folder / "collage.jpg", quality=75)


def _save(image: Image.Image, file: Path, quality: int = 90) -> None:
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    writing.write(file, content.getvalue())


def _detail(photo: Image.Image, rng: Random, side: float = 0.42) -> Image.Image:
    left, top = (rng.uniform(0, 1 - side) * length for length in photo.size)
    return photo.crop((left, top, left + side * photo.width, top + side * photo.height))
