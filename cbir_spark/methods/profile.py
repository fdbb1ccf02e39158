"""Read and write profiles, which are small JSON files of weights for `regions`."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from cbir_spark.advice import command
from cbir_spark.errors import CbirError
from cbir_spark.features.region_statistics import REGION_SET
from cbir_spark.methods.regions import TERMS

Profile = str | os.PathLike[str] | Mapping[str, float]


def dumps(weights: Mapping[str, float]) -> str:
    return json.dumps({"recipe": REGION_SET.version, "weights": dict(weights)}, indent=1) + "\n"


def load(profile: Profile) -> dict[str, float]:
    """Return the checked weights of a file or a mapping. Terms that are left out weigh nothing."""
    weights = dict(profile) if isinstance(profile, Mapping) else _read(Path(profile))
    for term, weight in weights.items():
        if term not in TERMS:
            raise _unusable(f"The profile has an unknown term, {term!r}")
        is_number = isinstance(weight, int | float) and not isinstance(weight, bool)
        if not (is_number and 0 <= weight < math.inf):
            raise CbirError(
                f"The profile gives {term} the weight {weight!r}: use a number from 0 up."
            )
    if not any(weights.values()):
        raise _unusable("The profile has no weight above zero")
    return weights


def _read(file: Path) -> dict[str, float]:
    try:
        content = json.loads(file.read_bytes())
        recipe, weights = float(content["recipe"]), dict(content["weights"])
    except OSError as error:
        raise CbirError(
            f"Cannot read the profile {file} ({error.strerror}): check the path."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise _unusable(f"{file} is not a profile ({error})") from error
    if recipe != REGION_SET.version:
        raise _unusable(f"{file} was tuned on another release's statistics")
    return weights


def _unusable(problem: str) -> CbirError:
    return CbirError(f"{problem}: make one with {command('tune')}.")
