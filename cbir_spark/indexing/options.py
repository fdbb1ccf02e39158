"""The options of an index run, and the changes that they make to what is kept with the index."""

import json
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding import towers
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.files import globs, paths
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.options import (
    ARGUMENT,
    COUNT,
    DAYS,
    FLAG,
    GLOBS,
    NAMES,
    NATURAL,
    SWITCH,
    Kind,
    Options,
    Place,
    Places,
    as_list,
    declare,
)
from cbir_spark.progress import Progress
from cbir_spark.search.user_tables import UserTable
from cbir_spark.table import properties
from cbir_spark.table.properties import Properties


@dataclass(frozen=True)
class IndexOptions(Options):
    sources: Places | DataFrame | pd.DataFrame = declare(
        ARGUMENT,
        "Folders, files or URIs. Or a Spark or pandas DataFrame, which adds and updates but never "
        "removes: of `path` and `content`, or with no `content` of files to read. With none, the "
        "other options are applied, and the table and its rows are upgraded.",
        (),
    )
    _: KW_ONLY
    exclude: Places = declare(
        GLOBS,
        "From now on, keep out the files or folders that match. Versions that hold them go too.",
        (),
    )
    unexclude: Places = declare(GLOBS, "Lift an exclusion, as the index's status lists it.", ())
    features: str | Sequence[str] = declare(
        NAMES, f"From now on, also store this feature set: {', '.join(registry.optional())}.", ()
    )
    drop_features: str | Sequence[str] = declare(
        NAMES, "Stop storing this feature set, and clear it from every row.", ()
    )
    model: Place | None = declare(
        Kind(str, "NAME_OR_FOLDER"),
        "From now on, store the embeddings of this model: a folder, or a name on Hugging Face "
        f"with @revision if wanted. At first it is {models.DEFAULT}.",
    )
    vectors: "UserTable | None" = declare(
        Kind(str, "FROM"),
        "Store your own vectors as the embeddings: a Parquet file or a table, with the columns "
        "path and vector.",
        in_python="In Python, also a DataFrame.",
    )
    archives: bool | None = declare(
        SWITCH, "From now on, index the images inside tar, zip, Parquet and Arrow files, or stop."
    )
    retain_days: float | None = declare(
        DAYS, "From now on, keep old versions this long. At first it is 7."
    )
    repair: bool = declare(
        FLAG,
        "First mend a damaged index. Its options and sound rows stay, and the rest is read again, "
        "from the sources that it knows if none are given.",
        False,
    )
    dry_run: bool = declare(FLAG, "Show the plan, and change nothing.", False)
    allow_mass_removal: bool = declare(
        FLAG, "Remove rows even if a source is missing or mostly gone.", False
    )
    read_with_spark: bool = declare(
        FLAG, "Read through Spark's binaryFile, with its credentials.", False
    )
    retry_failed: bool = declare(
        FLAG, "Read the files that failed before, even if they are unchanged.", False
    )
    max_failures: int | None = declare(
        NATURAL, "It is a problem if more files newly fail. The default is 5, or 10% of those read."
    )
    chunk_size: int | None = declare(
        COUNT, "Files per commit. The default is about a minute's work."
    )

    @property
    def _added(self) -> set[str]:
        return {*self.features, *([] if self.model is None else [EMBEDDING_SET.name])}

    def check(self) -> None:
        globs.matching([], [], as_list(self.exclude))
        registry.with_defaults([*self.features, *self.drop_features])
        if self.repair and self.dry_run:
            raise CbirError(f"A repair has no dry run: leave out {option('dry_run')}.")
        dropping = option("drop_features")
        if both := set(self.drop_features) & self._added:
            raise CbirError(f"{min(both)} is both asked for and in {dropping}: choose.")
        if needed := set(self.drop_features) - set(registry.optional()):
            raise CbirError(f"The {min(needed)} features are needed: leave them out of {dropping}.")
        if self.vectors is not None:
            if self.model is not None or EMBEDDING_SET.name in self.drop_features:
                other = dropping if self.model is None else option("model")
                raise CbirError(f"{option('vectors')} does not go with {other}: choose.")
        elif EMBEDDING_SET.name in self._added:
            towers.check_installed()

    def applied_to(self, stored: Properties, progress: Progress) -> dict[str, str]:
        """Return all of the table's properties, with these options' changes."""
        properties.check_features_known(stored)
        changed = {**stored, **properties.for_resumed_retention(stored)}
        optional = set(registry.optional())
        features = {*properties.features(stored), *self._added} - {*self.drop_features}
        if self.vectors is not None and EMBEDDING_SET.name not in properties.features(stored):
            features.discard(EMBEDDING_SET.name)  # It is recorded once they are known to fit.
        if features & optional or properties.FEATURES in stored:
            changed[properties.FEATURES] = " ".join(sorted(features & optional))
        if EMBEDDING_SET.name in features:
            changed |= properties.for_model(stored, self._model(stored, progress))
        if self.archives is not None:
            changed[properties.ARCHIVES] = json.dumps(bool(self.archives))
        if self.retain_days is not None:
            changed |= properties.for_retention(self.retain_days)
        if self.exclude or self.unexclude:
            added, lifted = as_list(self.exclude), as_list(self.unexclude)
            changed |= Exclusions.stored(stored).changed(added, lifted).properties()
            if lifted and stored.get(properties.ERASED):  # The same exclusions may come again.
                changed[properties.ERASED] = ""
        return changed

    def _model(self, stored: Properties, progress: Progress) -> models.Model:
        """A name that the index has keeps its revision, so a nightly command can repeat it."""
        named = None if self.model is None else os.fspath(self.model)
        held = next(iter(properties.models(stored)), None)
        if (
            held
            and held.name == models.OWN
            and EMBEDDING_SET.name not in properties.features(stored)
        ):
            held = None  # They were dropped.
        if held and (named is None or (held.revision and named in (held.name, str(held)))):
            return towers.examined(held)
        given = models.DEFAULT if named is None else paths.respell(named)
        progress(f"Loading the model {given}")
        model = towers.resolve(given, progress)
        is_another = held and held.digest != model.digest
        if is_another and EMBEDDING_SET.name in properties.features(stored):
            progress(f"It takes the place of {held}, so every embedding is computed anew")
        return model
