"""Writing the chosen pictures in one of the forms, and standing in for any that are lost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from cbir_spark.copies.memo import digest_of
from cbir_spark.copies.workers import Workers
from cbir_spark.curation.export import parcels
from cbir_spark.curation.export.forms import Form, Job
from cbir_spark.curation.export.parcels import Packer, Parcel, Trouble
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

    def first_parcels(self) -> list[Parcel]:
        return list(self.packer.parcels(sorted(self.selection.remaining.index)))

    def check(self) -> list[Parcel]:
        """Check the files of a manifest."""
        waiting, sent = self.first_parcels(), list[Parcel]()
        while waiting:
            with metered(self.progress, "Checked", len(waiting), "images") as meter:
                troubles = self.workers.map_files(parcels.check, waiting, meter)
            sent, waiting = sent + waiting, self._stand_ins(troubles)
        return self._not_lost(sent)

    def write(self, form: Form, target: Target, dry_run: bool) -> list[Parcel]:
        """Write what a killed export has not, and mark the whole as finished."""
        jobs = everything = form.jobs(self.first_parcels())
        plan = digest_of([type(form).__name__], _facts(jobs))
        if target.is_done(plan, _sizes(jobs)) or dry_run:
            return _parcels(jobs)
        target.begin(plan, _sizes(jobs))
        work = partial(_write, form.write, target.place, target.folder)
        while jobs:
            missing = target.missing(_sizes(jobs))
            waiting = [job for job in jobs if not missing.isdisjoint(job.sizes)]
            if len(waiting) < len(jobs):
                self.progress(f"{len(_sizes(jobs)) - len(missing):,} files are there already")
            things = "images" if len(_parcels(waiting)) == len(waiting) else "shards"
            with metered(self.progress, "Exported", len(waiting), things) as meter:
                troubles = self.workers.map_files(work, waiting, meter)
            if jobs := form.jobs(self._stand_ins(troubles)):
                everything = [*everything, *jobs]
                target.extend(_sizes(jobs))
        target.finish(_sizes([job for job in everything if self._not_lost(job.parcels)]))
        return self._not_lost(_parcels(everything))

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


def _facts(jobs: Sequence[Job]) -> Iterator[object]:
    for parcel in _parcels(jobs):
        yield from (parcel.label, *parcel.names)
        for part in parcel.parts:
            yield from (part.path, part.content_hash or part.size)
