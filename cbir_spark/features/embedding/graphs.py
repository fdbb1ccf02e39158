"""Rewrite an ONNX graph so that a CPU runs it faster."""

from collections import Counter
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

_CONTRIBUTED = "com.microsoft"  # The domain of ONNX Runtime's own operators.
_ELEMENTWISE = {"Add", "Div", "Erf", "Gelu", "Mul", "Relu", "Sigmoid", "Tanh"}


def quantise(model: Any) -> None:
    """Multiply by the weights in 8 bits, with a scale for each channel and for each token.

    ONNX Runtime's quantiser gives all tokens one scale. A few tokens of a transformer are a hundred
    times larger than the rest, which then round to nothing.
    """
    graph, nodes, scaled = model.graph, [], set()
    weights = {one.name: one for one in graph.initializer if len(one.dims) == 2}
    added = {"last_axis": np.array([-1]), "tiny": np.array(1e-12, np.float32)}

    def add(operator: str, inputs: list[str], output: str, domain: str = "") -> str:
        nodes.append(helper.make_node(operator, inputs, [output], domain=domain))
        return output

    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        (tokens, name), (product,) = node.input, node.output
        matrix = numpy_helper.to_array(weights[name])
        steps = abs(matrix).max(axis=0).clip(1e-12) / np.float32(127)
        stored = {f"{name}/int8": np.rint(matrix / steps).astype(np.int8), f"{name}/steps": steps}
        # It is optional, but without VNNI some releases of the runtime abort if it is left out.
        stored[f"{name}/zero"] = np.zeros(len(steps), np.int8)
        added |= stored
        scale, unit = f"{tokens}/scale", f"{tokens}/unit"
        if tokens not in scaled:
            scaled.add(tokens)
            sizes = add("Abs", [tokens], f"{tokens}/sizes")
            add("Add", [add("ReduceMax", [sizes, "last_axis"], f"{tokens}/most"), "tiny"], scale)
            add("Mul", [tokens, add("Reciprocal", [scale], f"{tokens}/inverse")], unit)
        of_unit = add("DynamicQuantizeMatMul", [unit, *stored], f"{product}/of_unit", _CONTRIBUTED)
        add("Mul", [of_unit, scale], product)
    model.opset_import.append(helper.make_opsetid(_CONTRIBUTED, 1))
    _replace(graph, nodes, added)


def drop_nan_guards(model: Any) -> None:
    """PyTorch guards each softmax against a row that is all masked, which no picture has."""
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    nodes, guards = [], set()
    for node in model.graph.node:
        if node.op_type == "IsNaN" and makers.get(node.input[0]) == "Softmax":
            guards.add(node.output[0])
        elif node.op_type == "Where" and node.input[0] in guards:
            nodes.append(helper.make_node("Identity", node.input[2:], node.output))
        else:
            nodes.append(node)
    _replace(model.graph, nodes, {})


def keep_to_class_token(model: Any) -> None:
    """Where only the first token is returned, spare the others what follows the last attention."""
    graph, last = model.graph, model.graph.node[-1]
    constants = {one.name: one for one in graph.initializer}
    shapes = {
        one.name: [side.dim_value for side in one.type.tensor_type.shape.dim]
        for one in graph.value_info
    }
    settings = [(one.name, one.i) for one in last.attribute]
    if last.op_type != "Gather" or settings != [("axis", 1)] or last.input[1] not in constants:
        return
    if numpy_helper.to_array(constants[last.input[1]]).any():
        return

    # A node is narrowed if it treats each token alone, and only narrowed nodes read it.
    readers = Counter(name for node in graph.node[:-1] for name in node.input)
    narrowed = set()
    for node in reversed(graph.node[:-1]):
        is_by_token = node.op_type in _ELEMENTWISE or (
            node.op_type in ("MatMul", "LayerNormalization") and node.input[1] in constants
        )
        if (
            is_by_token
            and not readers[output := node.output[0]]
            and len(shapes.get(output, ())) == 3
        ):
            narrowed.add(output)
            readers.subtract(node.input)

    nodes = []
    for node in graph.node:
        for place, name in enumerate(node.input if node.output[0] in narrowed else ()):
            if name not in narrowed and len(shapes.get(name, ())) == 3:
                node.input[place] = first = f"{node.output[0]}/first/{place}"
                nodes.append(helper.make_node("Gather", [name, "first_token"], [first], axis=1))
        nodes.append(node)
    _replace(graph, nodes, {"first_token": np.array([0])})


def _replace(graph: Any, nodes: list[Any], added: dict[str, Any]) -> None:
    """Give a graph these nodes, and only the constants that they read."""
    read = {name for node in nodes for name in node.input}
    constants = [*graph.initializer, *map(numpy_helper.from_array, added.values(), added)]
    kept = [one for one in constants if one.name in read]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
