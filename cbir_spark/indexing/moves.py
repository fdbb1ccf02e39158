"""Following files to a new prefix."""

from collections.abc import Callable, Sequence

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.copies.inspection import FileCheck, IndexedFile, State
from cbir_spark.errors import CbirError
from cbir_spark.files.listing import Listing
from cbir_spark.files.paths import archives_above, is_archive


def plan_move(
    rows: pd.DataFrame,
    old: str,
    new: str,
    found: Listing,
    taken: pd.Index,
    inspect: Callable[[Sequence[IndexedFile]], list[FileCheck]],
) -> pd.DataFrame:
    """Return each row's `path`, its `moved` path, and its time `now` if it is to take a new one.

    A copy has a new time, which its row takes if the bytes are the same. The others keep their old
    one, so that the next run sees any change. `found` and `taken` are the files and rows at `new`.
    """
    if found.missing:
        raise CbirError(f"{new} does not exist: move the files there first.")
    moved = [new.rstrip("/") + path.removeprefix(old.rstrip("/")) for path in rows.index]
    if clashes := set(moved) & set(taken):
        raise CbirError(
            f"The index already holds {min(clashes)}: {command('drop')} one of the two sources."
        )
    times = {(path, size): modified for path, size, modified in found.files}
    now = [times.get(file) for file in zip(moved, rows["size"], strict=True)]
    # A member has its archive's time.
    archives = {path: time for path, time in zip(moved, now, strict=True) if is_archive(path)}
    for position, path in enumerate(moved):
        now[position] = next(
            (archives[one] for one in archives_above(path) if one in archives), now[position]
        )
    if 2 * now.count(None) > len(now):
        lost = moved[now.index(None)]
        raise CbirError(f"Most of the files, such as {lost}, are not at {new}: check the path.")

    rows = rows.assign(moved=moved, now=pd.array(now, "Int64"), is_row=False)
    is_touched = rows["now"].notna() & (rows["now"].astype(float) != rows["modified"])
    touched = rows[is_touched & rows["content_hash"].notna()]
    files = touched[["moved", "size", "content_hash", "is_row"]].to_numpy()
    checks = inspect(list(map(IndexedFile._make, files)))
    same = touched.index[[check.state == State.INTACT for check in checks]]
    return rows[["moved"]].assign(now=rows["now"].where(rows.index.isin(same))).reset_index()
