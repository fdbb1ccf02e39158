"""A run's changes to what is kept with the index."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding import network
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.files import globs, paths
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.progress import Progress
from cbir_spark.table import properties
from cbir_spark.table.properties import Properties


class Changes(NamedTuple):
    """The fields are as ImageIndex.update describes them."""

    exclude: Sequence[str]
    unexclude: Sequence[str]
    features: Sequence[str]
    drop_features: Sequence[str]
    model: str | None
    archives: bool | None
    retain_days: float | None

    @property
    def _added(self) -> set[str]:
        return {*self.features, *([] if self.model is None else [EMBEDDING_SET.name])}

    def check(self) -> None:
        """As far as that can be done without the index."""
        globs.matching([], [], self.exclude)
        registry.with_defaults([*self.features, *self.drop_features])
        dropping = option("drop_features")
        if both := set(self.drop_features) & self._added:
            raise CbirError(f"{min(both)} is both asked for and in {dropping}: choose.")
        if needed := set(self.drop_features) - set(registry.optional()):
            raise CbirError(f"The {min(needed)} features are needed: leave them out of {dropping}.")
        if EMBEDDING_SET.name in self._added:
            models.check_installed()

    def applied_to(self, stored: Properties, progress: Progress) -> dict[str, str]:
        """All of the properties."""
        self.check()
        properties.check_features_known(stored)
        changed, optional = dict(stored), set(registry.optional())
        features = {*properties.features(stored), *self._added} - {*self.drop_features}
        if features & optional or properties.FEATURES in stored:
            changed[properties.FEATURES] = " ".join(sorted(features & optional))
        if EMBEDDING_SET.name in self._added:
            changed |= properties.for_model(stored, self._model(stored, progress))
        if self.archives is not None:
            changed[properties.ARCHIVES] = json.dumps(bool(self.archives))
        if self.retain_days is not None:
            changed |= properties.for_retention(self.retain_days)
        if self.exclude or self.unexclude:
            changed |= Exclusions.stored(stored).changed(self.exclude, self.unexclude).properties()
        return changed

    def _model(self, stored: Properties, progress: Progress) -> models.Model:
        """A name that the index has keeps its revision, so a nightly command can repeat it."""
        held = next(iter(properties.models(stored)), None)
        if held and (
            self.model is None or (held.revision and self.model in (held.name, str(held)))
        ):
            return held
        model = models.resolve(models.DEFAULT if self.model is None else paths.respell(self.model))
        if held is None or held.digest != model.digest:
            progress(f"Loading the model {model}")
            network.loaded(model)  # One that cannot be used must not be recorded.
            if held and EMBEDDING_SET.name in properties.features(stored):
                progress(f"It is not the index's {held}, so every embedding is computed anew")
        return model
