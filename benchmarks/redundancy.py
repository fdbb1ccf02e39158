"""What `duplicates` lets go, and what its proof costs. Run `cost` and `crowds` with nothing else.

    python benchmarks/redundancy.py DATA [--lookalikes FOLDER...] [--only PART...]

Each FOLDER is one that make_lookalikes.py wrote.
"""

import argparse
import io
import tempfile
from pathlib import Path

import datasets
import pandas as pd
from copies import photograph
from figures import print_table
from PIL import Image, ImageDraw, ImageOps
from processes import timed
from scale import in_turn

from cbir_spark import ImageIndex
from cbir_spark.copies.proof.relation import prove
from cbir_spark.files.reading import content_hash
from cbir_spark.imaging.image_file import ImageFile

PARTS = ("lookalikes", "holidays", "cost", "crowds")
EITHER_WAY = ("mirrored", "brightened")  # Left out of the score for `best`.
CROWDS = (750, 3000)


def saved(picture, kind="JPEG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def stamped(picture, text):
    picture = picture.copy()
    ImageDraw.Draw(picture).text((8, 8), text, "white", font_size=picture.height / 20)
    return picture


class Benchmark:
    def __init__(self, args, scratch):
        self.args, self.scratch = args, scratch

    def indexed(self, folder):
        index = ImageIndex.local(tempfile.mkdtemp(dir=self.scratch), progress=len)
        index.update(folder)
        return index

    def lookalikes(self):
        sources = {
            content_hash(path.read_bytes()): photograph(str(path))
            for name in ("corel1k", "flowers")
            for path in datasets.files(self.args.data / name)
        }
        rows, everything = [], []
        for folder in self.args.lookalikes:
            truth = pd.read_csv(folder / "truth.csv")
            truth["path"] = f"{folder}/" + truth["path"]
            files = truth.merge(self.indexed(folder).duplicates().to_pandas(), "left", "path")
            files["goes"] = files["keep"].eq(False)
            source = {
                path: sources.get(content_hash(Path(path).read_bytes())) for path in truth.path
            }
            lost = files[files["goes"] & (files["outcome"] == "keep")]
            twice = lost["path"].map(source).eq(lost["copy_of"].map(source))

            copies = files[(files["outcome"] != "keep") & ~files["kind"].isin(EITHER_WAY)]
            best = files[files["best"].eq(True)].set_index("group")["outcome"]
            copies = copies.assign(right=copies["group"].map(best) == "keep")
            redundant = copies[copies["outcome"] == "redundant"]
            shares = redundant["goes"].mean(), copies["right"].mean()
            rows.append([folder.name, int((~twice).sum()), int(twice.sum()), *shares])
            everything.append(copies)
        header = [
            "Unique files that go",
            "Photos held twice",
            "Redundant that go",
            "Original is best",
        ]
        print_table(["Look-alikes", *header], rows)
        by_kind = pd.concat(everything).assign(grouped=lambda rows: rows["group"].notna())
        print_table(
            ["Kind", "Grouped", "Go", "Original is best"],
            by_kind.groupby("kind")[["grouped", "goes", "right"]].mean().itertuples(),
        )

    def holidays(self):
        rows = self.indexed(self.args.data / "holidays").duplicates().to_pandas()
        print_table(["Holidays: grouped", "Go"], [[len(rows), int((~rows["keep"]).sum())]])

    def cost(self):
        (large,) = (self.args.data / "photos").glob("*.jpg")
        edits = {
            "Saved again as JPEG": lambda photo: saved(photo, quality=70),
            "Halved": lambda photo: saved(ImageOps.scale(photo, 0.5), quality=85),
            "Saved as WebP": lambda photo: saved(photo, "WEBP", quality=75),
            "From another encoder": lambda photo: saved(photo, quality=70, smooth=1),
            "Captioned": lambda photo: saved(stamped(photo, "example.org"), quality=85),
        }
        for file, repeats in ((datasets.files(self.args.data / "corel1k")[250], 30), (large, 3)):
            original, rows = file.read_bytes(), []
            for title, edit in edits.items():
                pair = original, edit(Image.open(file))
                ours, decoding = in_turn(
                    [
                        lambda pair=pair: prove(*map(ImageFile, pair)),
                        lambda pair=pair: [Image.open(io.BytesIO(data)).load() for data in pair],
                    ],
                    repeats,
                )
                relation = prove(*map(ImageFile, pair)).relation
                rows.append([title, relation, f"{ours * 1000:.0f} ms", f"{ours / decoding:.0f}"])
            size = "×".join(map(str, Image.open(file).size))
            print_table([size, "Verdict", "Proof", "Times decoding both"], rows)

    def crowds(self):
        photo = Image.open(datasets.files(self.args.data / "corel1k")[250])
        seconds = {}
        for size in (20, *CROWDS):  # The first warms Spark up.
            old, new = (self.scratch / f"{age}-{size}" for age in ("old", "new"))
            for number in range(size):
                folder = new if number % 10 else old
                folder.mkdir(exist_ok=True)
                stamped(photo, f"{number:04}").save(folder / f"{number}.jpg", quality=85)
            index, listings = self.indexed(old), self.indexed(new)
            against = timed(
                lambda index=index, listings=listings: listings.duplicates(against=index)
            )
            version = index.version
            index.update(new)
            since = timed(lambda index=index, version=version: index.duplicates(since=version))
            seconds[size] = since, against
        few, many = (seconds[size] for size in CROWDS)
        print_table(
            ["Near-identical files", *map(str, CROWDS), "Ratio"],
            (
                [title, f"{one:.0f} s", f"{other:.0f} s", f"{other / one:.1f}"]
                for title, one, other in zip(("--since", "--against"), few, many, strict=True)
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "--lookalikes", nargs="+", type=lambda text: Path(text).resolve(), default=[]
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args, Path(scratch))
        for part in args.only:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
