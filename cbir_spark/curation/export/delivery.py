"""Writing the chosen pictures in one of the forms, and standing in for any that are lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from cbir_spark.copies.memo import digest_of
from cbir_spark.copies.workers import Workers
from cbir_spark.curation.export import parcels
from cbir_spark.curation.export.forms import Form, Job
from cbir_spark.curation.export.packing import Packer
from cbir_spark.curation.export.parcels import Parcel, Trouble
from cbir_spark.curation.export.selection import Selection, Verdict
from cbir_spark.curation.export.target import UNFINISHED, Target
from cbir_spark.errors import CbirError
from cbir_spark.files import listing, writing
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Progress, metered


@dataclass
class Delivery:
    """Each method returns the parcels that went, and adds the troubles to the selection."""

    selection: Selection
    packer: Packer
    workers: Workers
    progress: Progress

    def check(self) -> list[Parcel]:
        """Check the files of a manifest."""
        waiting, sent = self._first_parcels(), list[Parcel]()
        while waiting:
            sent, waiting = sent + waiting, self._stand_ins(self._checked(waiting))
        return self._not_lost(sent)

    def write(self, form: Form, target: Target, dry_run: bool) -> list[Parcel]:
        """Write what a killed export has not, and mark the whole as finished."""
        jobs = everything = form.jobs(self._first_parcels())
        if writes := not (dry_run or target.is_settled):
            target.begin(_digest(form, _parcels(jobs)), _sizes(jobs))
        while jobs:
            troubles = (
                self._written(form, target, jobs) if writes else self._checked(_parcels(jobs))
            )
            everything = everything + (jobs := form.jobs(self._stand_ins(troubles)))
            if jobs and writes:
                target.extend(_sizes(jobs))
        sent, sizes = self._not_lost(_parcels(everything)), dict[str, int | None]()
        for job in everything:
            if some := self._not_lost(job.parcels):
                sizes |= job.sizes if len(some) == len(job.parcels) else dict.fromkeys(job.sizes)
        if empty := form.empty_folders(sent):
            self.progress(
                f"{len(empty):,} folders of classes are empty, such as {empty[0]}. They keep each "
                "label's number the same in all splits: give ImageFolder allow_empty=True"
            )
        if writes:
            target.make_folders(empty)
        (target.finish if writes else target.check_holds)(_digest(form, sent), sizes)
        return sent

    def _first_parcels(self) -> list[Parcel]:
        return list(self.packer.parcels(sorted(self.selection.remaining.index)))

    def _checked(self, some: list[Parcel]) -> list[Trouble]:
        with metered(self.progress, "Checked", len(some), "images") as meter:
            return self.workers.map_files(parcels.check, some, meter)

    def _written(self, form: Form, target: Target, jobs: list[Job]) -> list[Trouble]:
        missing = target.missing(sizes := _sizes(jobs))
        waiting = [job for job in jobs if not missing.isdisjoint(job.sizes)]
        if len(waiting) < len(jobs):
            self.progress(f"{len(sizes) - len(missing):,} files are there already")
        work = partial(_write, form.write, target.place, target.folder)
        with metered(self.progress, "Exported", len(waiting), form.things) as meter:
            return self.workers.map_files(work, waiting, meter)

    def _stand_ins(self, troubles: list[Trouble]) -> list[Parcel]:
        if passing := [trouble for trouble in troubles if trouble.may_pass]:
            raise CbirError(
                f"The export is unfinished, because {len(passing):,} files could not be read for "
                f"now, such as {passing[0].path} ({passing[0].detail}): run again to resume."
            )
        lost = {one.path: Verdict(one.reason, one.detail) for one in troubles}
        return list(self.packer.parcels(sorted(self.selection.stand_ins(lost))))

    def _not_lost(self, sent: Sequence[Parcel]) -> list[Parcel]:
        return [parcel for parcel in sent if parcel.path not in self.selection.left_out]


def _write(
    write: Callable[[Sequence[Job], str, Storage], list[Trouble]],
    place: str,
    folder: str,
    jobs: Sequence[Job],
    storage: Storage,
) -> list[Trouble]:
    try:
        if not listing.describe(f"{place}/{UNFINISHED}", storage):
            raise CbirError(f"A worker cannot see {place}: export to a shared disk or a store.")
        return write(jobs, folder, storage)
    except OSError as error:
        raise CbirError(f"Cannot write to {place} ({error}): {writing.advice(error)}") from None


def _parcels(jobs: Sequence[Job]) -> list[Parcel]:
    return [parcel for job in jobs for parcel in job.parcels]


def _sizes(jobs: Sequence[Job]) -> dict[str, int | None]:
    return {name: size for job in jobs for name, size in job.sizes.items()}


def _digest(form: Form, some: list[Parcel]) -> str:
    """Return a digest of what goes where. A companion has no hash, and goes by its time."""
    parts = [part for parcel in some for part in parcel.parts]
    return digest_of(
        [type(form).__name__],
        (name for parcel in some for name in (parcel.label, *parcel.names)),
        (part.path for part in parts),
        (part.content_hash or (part.size, part.modified) for part in parts),
    )
