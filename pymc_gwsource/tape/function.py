"""A graph as a fast function that costs no compilation.

numba takes 20 s to compile a log density with its gradient, and again for each new data set. A
tape takes milliseconds to record, and plays about as fast.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from .recorder import ShapeChanged, Tape

Arrays = Callable[..., list[np.ndarray]]

# The rewrites that make a graph stable and short, without those that serve compiled code.
_REWRITES = RewriteDatabaseQuery(["fast_run"], exclude=["fusion", "inplace", "BlasOpt", "cxx_only"])
# A call of Python costs as much as all of a usual tape. With more, compiling pays.
_MOST_CALLS = 12


class TapedFunction:
    """A function of `varying` inputs, whose `fixed` inputs change only now and then.

    The rare graph that does not suit a tape is compiled by numba instead.
    """

    def __init__(
        self, varying: Sequence[Variable], fixed: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        self._compile = partial(
            compile_graph, [*varying, *fixed], list(outputs), on_unused_input="ignore"
        )
        self._graph = self._compile(mode=Mode("py", _REWRITES)).maker
        kinds = {type(node.op).__name__ for node in self._graph.fgraph.apply_nodes}
        self._suited = kinds.isdisjoint({"Scan", "IfElse"})

    @cached_property
    def _compiled(self) -> Arrays:
        return self._compile(mode="NUMBA")

    def given(self, examples: Sequence[np.ndarray], fixed: Sequence[np.ndarray]) -> Arrays:
        """The function for these `fixed` inputs, and for shared variables as they are now."""

        def compiled(*arrays: np.ndarray) -> list[np.ndarray]:
            return self._compiled(*arrays, *fixed)

        def taped(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return tape(*arrays) if self._suited else compiled(*arrays)
            except ShapeChanged:
                self._suited = False
                return compiled(*arrays)

        if self._suited:
            inputs, count = self._graph.fgraph.inputs, len(examples)
            given = [each.variable for each in self._graph.inputs]
            shared = [v.get_value(borrow=True) for v in given if isinstance(v, SharedVariable)]
            tape = Tape(
                self._graph.fgraph.outputs,
                dict(zip(inputs[:count], examples, strict=True)),
                dict(zip(inputs[count:], [*fixed, *shared], strict=True)),
            )
            self._suited = tape.calls <= _MOST_CALLS
        return taped
