"""Choose how a network's outputs become one vector, by what it does with two test pictures."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

# The versions that rows are stamped with. The first takes a pooled output or a leading class
# token. Earlier releases stamped it on every model's rows, so those of the others are out of date.
FIRST_VERSION, LATEST_VERSION = 1, 2


class Pooling(NamedTuple):
    apply: Callable[[Any], Any]  # From the network's outputs to (image, dimension).
    version: int


def outputs_of(network: Any, inputs: Any) -> Any:
    # A model of images and text, such as CLIP, cannot be called without a text.
    outputs = getattr(network, "get_image_features", network)(**inputs)
    return {"image_features": outputs} if hasattr(outputs, "shape") else outputs


def choose(network: Any, inputs: Any, has_pooler: bool) -> Pooling:
    """Return the network's pooling, or raise ValueError. `inputs` hold two pictures of one size."""
    pixels = inputs["pixel_values"]
    outputs, with_class_token = _traced(network, inputs)
    names = ["image_features", *["pooler_output"] * has_pooler]
    names += ["cls_token_value", "last_hidden_state"]
    name = next((name for name in names if outputs.get(name) is not None), None)
    if name is None or not hasattr(outputs[name], "shape") or len(outputs[name]) != len(pixels):
        raise ValueError("it returns no features for each picture")
    shape = tuple(outputs[name].shape[1:])
    is_hidden_state = name == "last_hidden_state"
    if is_hidden_state and network.config.is_encoder_decoder:
        raise ValueError("it returns a decoder's queries, and not the picture's features")
    if not is_hidden_state and sum(size > 1 for size in shape) == 1:
        version = LATEST_VERSION if name == "cls_token_value" else FIRST_VERSION
        return Pooling(lambda outputs: outputs[name].flatten(1), version)
    if len(shape) == 2 and shape in with_class_token:
        version = FIRST_VERSION if is_hidden_state else LATEST_VERSION
        return Pooling(lambda outputs: outputs[name][:, 0], version)
    if len(shape) == 2:  # (token, channel)
        return Pooling(lambda outputs: outputs[name].mean(dim=1), LATEST_VERSION)
    aspect = pixels.shape[-1] / pixels.shape[-2]
    if len(shape) == 3 and abs(shape[1] * aspect - shape[2]) <= aspect:  # (channel, row, column)
        return Pooling(lambda outputs: outputs[name].mean(dim=(2, 3)), LATEST_VERSION)
    raise ValueError(f"its features of shape {shape} are neither tokens nor a map of the picture")


def _traced(network: Any, inputs: Any) -> tuple[Any, set[tuple[int, ...]]]:
    """Return the outputs, and the shapes (token, channel) of sequences led by a class token.

    A class token enters the network as a constant, while a patch differs from picture to picture.
    """
    import torch

    shapes = set()

    def look(_: Any, arguments: tuple[Any, ...]) -> None:
        for tokens in filter(torch.is_tensor, arguments):
            if tokens.ndim == 3 and len(tokens) == 2:
                is_constant = (tokens[0] == tokens[1]).all(dim=1)
                if is_constant[:1].any() and not is_constant.all():
                    shapes.add(tuple(tokens.shape[1:]))

    # Noise is added after the processor, whose padding would be constant too.
    pixels = inputs["pixel_values"]
    noise = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    with ExitStack() as hooks, torch.inference_mode():
        for module in network.modules():
            hooks.enter_context(module.register_forward_pre_hook(look))
        return outputs_of(network, {**inputs, "pixel_values": pixels + noise.to(pixels)}), shapes
