"""Records a graph as a tape, for inputs of given shapes.

Every value is either an array that is known already, or `_Cells`: the places in memory where its
elements will be. Indexing, joining and reshaping only rearrange those places, and so cost nothing
when the tape is played. An Op that the player does not know is called in Python.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from .player import Code, play

# These only rearrange their first input.
_MOVES = (
    DimShuffle, DeepCopyOp, ViewOp, CheckAndRaise, Reshape, SpecifyShape,
    subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.Alloc, basic.Split, basic.ExtractDiag,
    basic.ScalarFromTensor, basic.TensorFromScalar,
)  # fmt: skip
_LOGICAL = (Code.AND, Code.OR, Code.Invert)


class ShapeChanged(Exception):
    """A shape in the graph depends on the values of its inputs, so no one tape can serve."""


class _Cells(NamedTuple):
    at: np.ndarray


_Value = _Cells | np.ndarray


class _Call(NamedTuple):
    node: Apply
    inputs: list[_Value]
    outputs: list[np.ndarray]


class Tape:
    """A function of the inputs in `varying`, whose examples fix their shapes. Not for threads.

    Its outputs are float64. `calls` counts the Ops that it leaves to Python.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        varying: dict[Variable, np.ndarray],
        fixed: dict[Variable, np.ndarray],
    ) -> None:
        self._memory, self._used, self.calls = np.zeros(1024), 0, 0
        self._steps: list[np.ndarray | _Call] = []
        self._unplayed: list[np.ndarray] = []
        places = {variable: self._place(example) for variable, example in varying.items()}
        self._inputs = list(places.values())
        values: dict[Variable, _Value] = {v: _Cells(at) for v, at in places.items()}
        with np.errstate(all="ignore"):
            self._outputs = [self._place(each) for each in self._graph(outputs, values | fixed)]
        self._catch_up()

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        memory = self._memory
        for at, array in zip(self._inputs, arrays, strict=True):
            memory[at] = array
        for step in self._steps:
            if isinstance(step, np.ndarray):
                play(step, memory)
                continue
            for at, result in zip(step.outputs, self._perform(step.node, step.inputs), strict=True):
                if np.shape(result) != at.shape:
                    raise ShapeChanged
                memory[at] = result
        return [memory[at] for at in self._outputs]

    def _graph(self, outputs: Sequence[Variable], values: dict[Variable, _Value]) -> list[_Value]:
        def value(variable: Variable) -> _Value:
            return variable.data if isinstance(variable, Constant) else values[variable]

        for node in toposort(outputs, blockers=list(values)):
            results = self._node(node, [value(each) for each in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [value(each) for each in outputs]

    def _node(self, node: Apply, inputs: list[_Value]) -> Sequence[_Value]:
        op, varies = node.op, [isinstance(each, _Cells) for each in inputs]
        if isinstance(op, OpFromGraph):
            return self._graph(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if not any(varies) or isinstance(op, Shape | Shape_i):
            return self._perform(node, inputs)
        joins = isinstance(op, basic.Join) and node.outputs[0].dtype == "float64"
        if joins or (isinstance(op, _MOVES) and not any(varies[1:])):
            places = [
                self._place(each) if moved or (joins and variable.ndim) else each
                for each, moved, variable in zip(inputs, varies, node.inputs, strict=True)
            ]
            return [_Cells(np.asarray(at, int)) for at in self._perform(node, places)]
        if (at := self._arithmetic(node, inputs, varies)) is not None:
            return [_Cells(np.asarray(at))]
        self._catch_up()
        results = [self._place(np.asarray(each)) for each in self._perform(node, inputs)]
        self._steps.append(_Call(node, inputs, results))
        self.calls += 1
        return [_Cells(at) for at in results]

    def _arithmetic(
        self, node: Apply, inputs: list[_Value], varies: list[bool]
    ) -> np.ndarray | None:
        """The cells of the node's one output; None if the player cannot compute it."""
        op, dtype = node.op, node.outputs[0].dtype
        if isinstance(op, basic.MakeVector):
            return np.array([self._place(each) for each in inputs])
        if isinstance(op, Dot):
            return self._dot(*inputs)
        if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
            known = not any(varies[2:]) and not getattr(op, "ignore_duplicates", False)
            return self._increment(node, *inputs) if known else None
        name = type(getattr(op, "scalar_op", op)).__name__
        if name == "Second":
            return np.broadcast_arrays(*map(self._place, inputs))[1]
        if name == "Cast" and (dtype == "float64" or node.inputs[0].dtype == "bool"):
            return self._place(inputs[0])
        code = Code.__members__.get(name)
        # Numbers stand in for booleans, but not for the bits of integers or for a boolean sum.
        if code is None or (code in _LOGICAL and node.inputs[0].dtype != "bool"):
            return None
        if code == Code.Add and dtype == "bool":
            return None
        places = [self._place(each) for each in inputs]
        if isinstance(op, CAReduce):
            return self._fold(code, places[0], op.axis) if places[0].size else None
        if code in (Code.Add, Code.Mul, Code.Maximum, Code.Minimum, Code.AND, Code.OR):
            return reduce(lambda a, b: self._emit(code, a, b), sorted(places, key=np.size))
        return self._emit(code, *places)

    def _fold(self, code: Code, at: np.ndarray, axes: Sequence[int] | None) -> np.ndarray:
        axes = range(at.ndim) if axes is None else axes
        at = np.moveaxis(at, axes, range(len(axes)))
        at = at.reshape(-1, *at.shape[len(axes) :])
        while half := len(at) // 2:
            at = np.concatenate([self._emit(code, at[:half], at[half : 2 * half]), at[2 * half :]])
        return at[0]

    def _dot(self, left: _Value, right: _Value) -> np.ndarray | None:
        def starts(rows: _Value) -> np.ndarray:
            at = self._place(rows)
            return (at if (np.diff(at) == 1).all() else self._emit(Code.Identity, at))[..., 0]

        columns = _Cells(right.at.T) if isinstance(right, _Cells) else right.T
        if not (length := (columns.at if isinstance(columns, _Cells) else columns).shape[-1]):
            return None
        rows, columns = starts(left), starts(columns)
        return self._emit(Code.Dot, rows[..., None] if columns.ndim else rows, columns, length)

    def _increment(self, node: Apply, x: _Value, y: _Value, *indices: _Value) -> np.ndarray:
        result = np.array(self._place(x), order="C")
        index = tuple(subtensor.indices_from_subtensor(indices, node.op.idx_list))
        if node.op.set_instead_of_inc:
            result[index] = self._place(y)
            return result
        targets = np.arange(result.size).reshape(result.shape)[index]
        targets, terms = map(np.ravel, np.broadcast_arrays(targets, self._place(y)))
        while len(targets):  # an index may occur more than once
            here, firsts = np.unique(targets, return_index=True)
            result.flat[here] = self._emit(Code.Add, result.flat[here], terms[firsts])
            targets, terms = np.delete(targets, firsts), np.delete(terms, firsts)
        return result

    def _emit(self, code: Code, *operands: np.ndarray | int) -> np.ndarray:
        """One instruction for each stretch over which the operands' strides stay the same."""
        out = self._allocate(np.broadcast_shapes(*map(np.shape, operands)))
        cells = np.zeros((4, *out.shape), int)
        for row, at in enumerate((out, *operands)):
            cells[row] = at
        cells = cells.reshape(4, -1)
        strides = np.zeros((3, out.size), int)
        strides[:, :-1] = cells[1:, 1:] - cells[1:, :-1]
        begins = np.arange(out.size) == 0
        begins[2:] = (strides[:, 1:-1] != strides[:, :-2]).any(axis=0)
        first = np.flatnonzero(begins)
        rows = np.empty((len(first), 9), int)
        rows[:, 0], rows[:, 1] = code, np.append(first[1:], out.size) - first
        rows[:, 2:6], rows[:, 6:] = cells[:, first].T, strides[:, first].T
        self._unplayed.append(rows)
        return out

    def _catch_up(self) -> None:
        if self._unplayed:
            self._steps.append(tape := np.vstack(self._unplayed).astype(np.uint64))
            self._unplayed = []
            play(tape, self._memory)

    def _allocate(self, shape: tuple[int, ...]) -> np.ndarray:
        start, self._used = self._used, self._used + int(np.prod(shape))
        if self._used > len(self._memory):
            self._memory = np.append(self._memory, np.zeros(self._used))
        return np.arange(start, self._used).reshape(shape)

    def _place(self, value: _Value) -> np.ndarray:
        if isinstance(value, _Cells):
            return value.at
        at = self._allocate(np.shape(value))
        self._memory[at] = value
        return at

    def _perform(self, node: Apply, inputs: Sequence[_Value]) -> list[np.ndarray]:
        arrays = [
            np.asarray(self._memory[each.at], variable.dtype) if isinstance(each, _Cells) else each
            for each, variable in zip(inputs, node.inputs, strict=True)
        ]
        results: list[list] = [[None] for _ in node.outputs]
        with np.errstate(all="ignore"):
            node.op.perform(node, arrays, results)
        return [result for (result,) in results]
