"""The graph that is being recorded: its nodes, its constants and its loops."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from unspeck.data.errors import InputError

OPSET = 18
LARGEST_WEIGHTS = 2**31 - 2**24  # bytes. A file must be under 2 GiB.
LONGEST_SHAPE = 16  # shape inference reads constants up to this size

Dims = tuple[int | None, ...]  # None is a length that is known only when the graph runs


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    dims: Dims

    def info(self, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), dims or self.dims)


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Cell:
    """A variable, whose value may be used in `scope`."""

    value: Value
    scope: "Scope"


@dataclass(eq=False)
class Scope:
    """The whole graph, or the body of a loop."""

    nodes: list[Node] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)  # so that nothing is worked out twice
    borrowed: list[tuple[Cell, Value, Value]] = field(default_factory=list)  # with its values outside and on entry
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)


class Graph:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.constants: dict[str, onnx.TensorProto] = {}
        self._by_content: dict[tuple, Value] = {}
        self._aliases: dict[str, str] = {}
        self._numbers = count()

    def new_value(self, dtype: Any, dims: Sequence[int | None]) -> Value:
        return Value(f"v{next(self._numbers)}", np.dtype(dtype), tuple(dims))

    def constant(self, array: NDArray) -> Value:
        content = array.dtype, array.shape, array.tobytes()
        if content not in self._by_content:
            value = self._by_content[content] = self.new_value(array.dtype, array.shape)
            self.constants[value.name] = numpy_helper.from_array(array, value.name)
        return self._by_content[content]

    def add(self, operator: str, inputs: list[Value], dims: Dims | None, attributes: dict[str, Any]) -> Value:
        """A node's first output. ONNX infers its dtype, and its `dims` unless they are given."""
        names, scope = [value.name for value in inputs], self.scopes[-1]
        key = repr((operator, names, dims, attributes))
        if key not in scope.known:
            schema = onnx.defs.get_schema(operator, OPSET)
            outputs = [self.new_value(bool, ()).name for _ in range(schema.min_output)]
            small = {v.name: self.constants[v.name] for v in inputs if v.name in self.constants and is_short(v)}
            types = {value.name: value.info().type for value in inputs}
            proto = helper.make_node(operator, names, outputs, **attributes)
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, small)[outputs[0]].tensor_type
            if dims is None:
                dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in found.shape.dim)
            scope.nodes.append(Node(operator, names, outputs, attributes))
            scope.known[key] = Value(outputs[0], helper.tensor_dtype_to_np_dtype(found.elem_type), dims)
        return scope.known[key]

    def reach(self, cell: Cell) -> Cell:
        """Bring a variable into the open loops. Each gives it a new name, in case it turns out to change there."""
        if cell.scope not in self.scopes:
            raise RuntimeError("What is made in a loop cannot be used after it. Write it into an older tensor.")
        for scope in self.scopes[self.scopes.index(cell.scope) + 1 :]:
            entry = self.new_value(cell.value.dtype, cell.value.dims)
            scope.borrowed.append((cell, cell.value, entry))
            cell.value, cell.scope = entry, scope
        return cell

    def open_loop(self) -> Value:
        """Start a loop's body, and return the number of its turn."""
        turn = self.new_value(np.int64, ())
        self.scopes.append(Scope(inputs=[turn.info(), self.new_value(bool, ()).info()]))
        return turn

    def close_loop(self, turns: Value, start: Value, go_on: Value) -> None:
        """The variables that the body changed are carried from turn to turn, and out of the loop."""
        body, inputs, outputs = self.scopes.pop(), [turns.name, start.name], []
        self.give(body, go_on)
        for cell, outside, entry in body.borrowed:
            if cell.value == entry:
                self._aliases[entry.name] = outside.name
                cell.value = outside
            else:
                body.inputs.append(entry.info())
                self.give(body, cell.value)
                cell.value = self.new_value(entry.dtype, entry.dims)
                inputs.append(outside.name)
                outputs.append(cell.value.name)
            cell.scope = self.scopes[-1]
        self.scopes[-1].nodes.append(Node("Loop", inputs, outputs, {"body": body}))

    def give(self, scope: Scope, value: Value, name: str = "", dims: Sequence[int | str] | None = None) -> None:
        """Make `value` an output of `scope`."""
        output = value._replace(name=name) if name else self.new_value(value.dtype, value.dims)
        scope.nodes.append(Node("Identity", [value.name], [output.name], {}))
        scope.outputs.append(output.info(dims))

    def as_model(self, name: str) -> onnx.ModelProto:
        (scope,), needed = self.scopes, set[str]()
        graph = self._as_proto(scope, name, needed)
        if sum(len(key[2]) for key, value in self._by_content.items() if value.name in needed) > LARGEST_WEIGHTS:
            raise InputError("The model's weights are over 2 GiB, the limit of an ONNX file. Fit a smaller one.")
        graph.initializer.extend(tensor for name, tensor in self.constants.items() if name in needed)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def _as_proto(self, scope: Scope, name: str, needed: set[str]) -> onnx.GraphProto:
        """Only the nodes that lead to an output, which leaves out whatever serves training alone."""
        needed.update(output.name for output in scope.outputs)
        nodes = []
        for operator, inputs, outputs, attributes in reversed(scope.nodes):
            if needed.intersection(outputs):
                if operator == "Loop":
                    attributes = {"body": self._as_proto(attributes["body"], "body", needed)}
                nodes.append(helper.make_node(operator, list(map(self._true_name, inputs)), outputs, **attributes))
                needed.update(nodes[-1].input)
        return helper.make_graph(nodes[::-1], name, scope.inputs, scope.outputs)

    def _true_name(self, name: str) -> str:
        return self._true_name(self._aliases[name]) if name in self._aliases else name


def is_short(value: Value) -> bool:
    return len(value.dims) <= 1 and sum(filter(None, value.dims)) <= LONGEST_SHAPE


def described(ports: Iterable[onnx.ValueInfoProto]) -> dict[str, dict[str, Any]]:
    found = {}
    for port in ports:
        optional = port.type.HasField("optional_type")
        kind = (port.type.optional_type.elem_type if optional else port.type).tensor_type
        dtype, shape = helper.tensor_dtype_to_np_dtype(kind.elem_type), kind.shape.dim
        lengths = [dim.dim_param or dim.dim_value for dim in shape]
        found[port.name] = {"dtype": dtype.name, "shape": lengths, "optional": optional}
    return found


RECORDING: ContextVar[Graph] = ContextVar("graph")
