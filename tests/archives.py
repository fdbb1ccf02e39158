"""Writing archives from a dict of names and bytes."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from pictures import blobs, encoded

from cbir_spark.files import fetching, listing
from cbir_spark.files.archives import members
from cbir_spark.files.filesystems import Storage

TABLES = (".parquet", ".arrow", ".feather")


def images(numbers):
    return {f"set/{number}.jpg": encoded(blobs(number)) for number in numbers}


def write(path, files, **options):
    """Of the kind that its name says. Parquet is as Hugging Face writes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.suffix.lower()
    if kind in TABLES:
        cells = [{"bytes": data, "path": name} for name, data in files.items()]
        write_table(path, pa.table({"image": cells}), **options)
    elif kind == ".zip":
        with zipfile.ZipFile(
            path, "w", **{"compression": zipfile.ZIP_DEFLATED} | options
        ) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        if kind == ".zst":
            plain = write(path.with_suffix(""), files, **options)
            path.write_bytes(pa.compress(plain.read_bytes(), "zstd", asbytes=True))
            plain.unlink()
            return path
        mode = "w" if kind == ".tar" else f"w:{kind[1:].replace('tgz', 'gz')}"
        with tarfile.open(path, mode, **options) as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


def write_table(path, table, **options):
    """In batches of three rows, unless `row_group_size` says otherwise."""
    options = {"row_group_size": 3} | options
    if path.suffix == ".parquet":
        pq.write_table(table, path, **options)
        return path
    start = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
    packing = pa.ipc.IpcWriteOptions(compression=options.get("compression"))
    with start(str(path), table.schema, options=packing) as stream:
        stream.write_table(table, options["row_group_size"])
    return path


def entries(archive):
    return members.contents_of(listing.describe(str(archive), Storage()), Storage()).entries


def fetched(paths):
    return list(fetching.fetch([(str(path), 0, 0) for path in paths], Storage()))


def contents(archive):
    """Each member's bytes or error, by its name."""
    found = fetched(f"{archive}/{name}" for name in entries(archive))
    return {file.path.removeprefix(f"{archive}/"): file.content for file in found}


def member(archive, name):
    return f"{archive}/{'image/' * (archive.suffix in TABLES)}{name}"
