"""Convert a model for ONNX Runtime, and keep the fastest form that agrees with the original.

It runs as a program of its own, which takes PyTorch's memory and the exporter's messages with it.
"""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import cache, converted, graphs, samples, texts
from cbir_spark.features.embedding.cache import Form, Outcome, Tower
from cbir_spark.features.embedding.model import Model
from cbir_spark.features.embedding.network import Network, in_short
from cbir_spark.features.embedding.preparation import Preparation

# A vector's distance from the original's, over the median distance between two different samples:
# the most for the mean, and for any one. SigLIP 2 loses 0.2 of its mAP at about 0.5.
_MEAN_ERROR, _WORST_ERROR = 0.02, 0.05
_OPERATOR_SET, _WEIGHTS = 20, "weights"
_CHECKED_TEXTS = 20  # One in so many of the samples.


def of_images(original: Network, graph: Path) -> Form:
    """Write the image tower to `graph`, unless no form of it passes the check."""
    pictures = samples.pictures()
    expected, preparation = original(pictures), Preparation.of(original.processor)
    inputs = {"pixel_values": torch.from_numpy(preparation(pictures[0]))}
    facts = {
        "preparation": preparation,
        "version": original.version,
        "vector": expected[0].tolist(),
    }
    for form in (Form.INT8, Form.FLOAT32):
        model = _exported(original, original.image_vectors, inputs, graph.with_name("exported"))
        graphs.keep_to_class_token(model)
        graphs.drop_nan_guards(model)
        if form == Form.INT8:
            graphs.quantise(model)
        onnx.helper.set_model_props(model, {converted.FACTS: json.dumps(facts)})
        onnx.save(model, graph)
        if agree(converted.ImageTower(graph)(pictures), expected):
            return form
    return Form.ORIGINAL


def of_texts(original: Network, folder: Path) -> Form:
    """Write the text tower into a new folder. It runs once a query, so it stays in floats."""
    if not original.reads_text:
        return Form.ORIGINAL
    prompts = list(map(texts.prompt, samples.texts()[::_CHECKED_TEXTS]))
    inputs = original.tokens(prompts[0])
    model = _exported(original, original.text_vectors, inputs, folder.with_name("exported"))
    folder.mkdir()
    # Weights in a file of their own are mapped, so the words that no query has are never read.
    onnx.save(model, folder / converted.GRAPH, save_as_external_data=True, location=_WEIGHTS)
    shutil.copymode(folder / converted.GRAPH, folder / _WEIGHTS)  # ONNX makes that file private.
    original.tokenizer.backend_tokenizer.save(str(folder / converted.TOKENIZER), pretty=False)
    is_right = agree(converted.TextTower(folder)(prompts), original.of_texts(prompts))
    return Form.FLOAT32 if is_right else Form.ORIGINAL


def agree(found: Floats, expected: Floats) -> bool:
    found, expected = (
        one / np.linalg.norm(one, axis=1, keepdims=True) for one in (found, expected)
    )
    apart = np.square(expected[:, None] - expected).sum(axis=2)[np.triu_indices(len(expected), 1)]
    errors = np.square(found - expected).sum(axis=1) / np.median(apart)
    return bool(errors.mean() <= _MEAN_ERROR and errors.max() <= _WORST_ERROR)


def _exported(
    original: Network, run: Callable[[Any], Any], inputs: Mapping[str, Any], file: Path
) -> Any:
    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *values: Any) -> Any:
            return run(dict(zip(inputs, values, strict=True)))

    wrapper = Wrapper()
    wrapper.network = original.network
    converted.runtime()  # The exporter may import it.
    torch.onnx.export(
        wrapper.eval(),
        tuple(value.to(original.device) for value in inputs.values()),
        file,
        input_names=list(inputs),
        opset_version=_OPERATOR_SET,
        verbose=False,
    )
    return onnx.load(file)


def main(model: Model, tower: Tower, draft: Path) -> None:
    """Put the converted tower in the cache, and record what came of it."""
    original, write = Network(model), of_images if tower == Tower.IMAGES else of_texts
    try:
        form, why = write(original, draft), "its vectors differ from the original's"
    except (CbirError, MemoryError, OSError):  # These may pass, so the next run tries again.
        raise
    except Exception as error:  # The exporter and the runtime have many types of their own.
        form, why = Form.ORIGINAL, in_short(error)
    if form != Form.ORIGINAL:
        with suppress(OSError):  # Another process has put its own folder there.
            draft.replace(cache.place(model.digest, tower))
    is_there = tower == Tower.IMAGES or original.reads_text
    refusal = why if form == Form.ORIGINAL and is_there else ""
    cache.record(model.digest, tower, Outcome(form, original.version, original.reads_text, refusal))


if __name__ == "__main__":
    try:
        main(Model(*json.loads(sys.argv[1])), Tower(sys.argv[2]), Path(sys.argv[3]))
    except (CbirError, OSError) as error:
        print(error)
