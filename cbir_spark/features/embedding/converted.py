"""Run a converted model on ONNX Runtime, with neither PyTorch nor transformers."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.features.embedding import samples, texts
from cbir_spark.features.embedding.preparation import Preparation

GRAPH, TOKENIZER = "graph.onnx", "tokenizer.json"  # In the folder of a text tower.
FACTS = "cbir"  # The key of a graph's metadata.
_SAME_VECTOR = 0.98  # A cosine. Processors round differently, and a faulty one gives far less.

Opened = TypeVar("Opened")


def runtime() -> Any:
    """Import ONNX Runtime. It would send telemetry, unless it is told not to before it starts."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _session(graph: Path) -> Any:
    from llvmlite.binding import get_host_cpu_features

    options = runtime().SessionOptions()
    options.log_severity_level = 3
    # Spark and the embedded engine both set this for their workers. Zero stands for every core.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") == "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")  # A tenth less.
    # Without VNNI, the fastest 8-bit products of an x86 processor overflow. The others take half
    # as long again, and ONNX Runtime would choose them on AMD's even where it has VNNI.
    has_vnni = any(map(get_host_cpu_features().get, ("avx512vnni", "avxvnni")))
    options.add_session_config_entry("session.x64quantprecision", str(int(not has_vnni)))
    return runtime().InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])


class ImageTower:
    def __init__(self, graph: Path) -> None:
        self._session = _session(graph)
        facts = json.loads(self._session.get_modelmeta().custom_metadata_map[FACTS])
        self._prepare = Preparation(*facts["preparation"])
        self._expected = np.array(facts["vector"])
        self.version: int = facts["version"]

    def __call__(self, images: Sequence[Image.Image]) -> Floats:
        """Return (image, dimension). Each runs alone, so that no vector depends on its batch."""
        inputs = ({"pixel_values": self._prepare(image)} for image in images)
        return np.concatenate([self._session.run(None, one)[0] for one in inputs])

    def works_here(self) -> bool:
        """Say whether this machine gives the original's vector for a sample picture."""
        (found,) = self([samples.picture()])
        lengths = np.linalg.norm(found) * np.linalg.norm(self._expected)
        return bool(found @ self._expected >= _SAME_VECTOR * lengths)


class TextTower:
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        self._session = _session(folder / GRAPH)
        # It pads as the model needs.
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))

    def __call__(self, prompts: Sequence[str]) -> Floats:
        found, needed = [], self._session.get_inputs()
        for prompt in prompts:
            tokens = self._tokenizer.encode(prompt)
            texts.check_length(prompt, len(tokens), needed[0].shape[1])
            given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask}
            inputs = {one.name: np.array([given[one.name]], np.int64) for one in needed}
            found.append(self._session.run(None, inputs)[0])
        return np.concatenate(found)
