"""Writing archives from a dict of names and bytes."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from pictures import blobs, encoded


def images(numbers):
    return {f"set/{number}.jpg": encoded(blobs(number)) for number in numbers}


def write(path, files, **options):
    """Of the kind that its name says. Parquet is as Hugging Face writes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.suffix.lower()
    if kind == ".parquet":
        cells = [{"bytes": data, "path": name} for name, data in files.items()]
        pq.write_table(pa.table({"image": cells}), path, **{"row_group_size": 3} | options)
    elif kind == ".zip":
        with zipfile.ZipFile(
            path, "w", **{"compression": zipfile.ZIP_DEFLATED} | options
        ) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        mode = "w" if kind == ".tar" else f"w:{kind[1:].replace('tgz', 'gz')}"
        with tarfile.open(path, mode, **options) as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


def member(archive, name):
    return f"{archive}/{'image/' * (archive.suffix == '.parquet')}{name}"
