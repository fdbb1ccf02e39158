"""How this folder was written. Run it with commit bc2098a on the PYTHONPATH.

The index has a row for each kind of reason that a folder can give, and a source whose removal is
held back. The images are those of format_1, and the folder that it names is removed.
"""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd

from cbir_spark import ImageIndex
from cbir_spark.engines.spark.session import start_local

HERE = Path(__file__).parent
IMAGES, SOURCE = HERE.parent / "format_1/images", Path("/tmp/cbir-format-2")


def main():
    photos, emptied = shutil.copytree(IMAGES, SOURCE / "photos"), SOURCE / "emptied"
    with zipfile.ZipFile(photos / "sound.zip", "w") as archive:
        archive.write(IMAGES / "d.jpg", "d.jpg")
    zipfile.ZipFile(photos / "empty.zip", "w").close()
    (photos / "cut.zip").write_bytes((photos / "sound.zip").read_bytes()[:500])
    emptied.mkdir()
    for name in ("a.jpg", "d.jpg"):
        shutil.copy(IMAGES / name, emptied)

    index = ImageIndex(start_local({}), SOURCE / "index")
    index.update([photos, emptied], features="keypoints", archives=True, exclude="gone.jpg")
    index.update(pd.DataFrame({"path": [str(SOURCE / "never.jpg")]}))
    for file in list(emptied.iterdir()):
        file.unlink()
    shutil.copy(IMAGES / "e.png", emptied)
    index.update(emptied)

    hits = index.search(IMAGES / "b.jpg")
    golden = {
        "regions": [[Path(hit.path).name, round(hit.distance, 6)] for hit in hits],
        "runs": [run["run"] for run in index.status().runs],
    }
    (HERE / "golden.json").write_text(json.dumps(golden) + "\n")
    shutil.copytree(SOURCE / "index", HERE / "index", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(SOURCE)


if __name__ == "__main__":
    main()
