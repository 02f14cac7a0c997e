"""Follows a vector of predictions back to the points of the simulator that made it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast, Identity
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ..forward import ForwardModel
from ..ops import INTERPRETED, SimulatorOp
from ..site.matching import foreign_unit, matching_points
from ..site.points import as_points, units_of
from ..site.units import Clock
from ..surrogates.op import SurrogateOp


class Origin(NamedTuple):
    """Where a tensor's entries come from.

    Args:
        rows: For each entry, its row of the forward model's points; None if they are mixed.
        computed: Arithmetic lies between, so the entries' unit is no longer certain.
    """

    forward: ForwardModel
    rows: np.ndarray | None
    computed: bool


def origin_of(predicted: TensorVariable) -> Origin | None:
    """None unless `predicted` comes from a simulator or a surrogate that has points."""
    origins: dict[Any, Origin] = {}
    for node in toposort([predicted]):
        if isinstance(node.op, SimulatorOp | SurrogateOp):
            op = node.op
            forward = op.simulator if isinstance(op, SimulatorOp) else op.fitted.surrogate
            if forward.points is not None:
                origins[node.outputs[0]] = Origin(forward, np.arange(len(forward.points)), False)
        elif given := [origins[each] for each in node.inputs if each in origins]:
            origins |= dict.fromkeys(node.outputs, _through(node, given))
    return origins.get(predicted)


def _through(node: Apply, given: list[Origin]) -> Origin:
    op, first = node.op, given[0]
    rows = [each.rows for each in given if each.rows is not None and each.forward is first.forward]
    copies = isinstance(getattr(op, "scalar_op", None), Cast | Identity)
    if copies or isinstance(op, SpecifyShape | ViewOp):
        return first
    if len(rows) == len(given):
        if isinstance(op, Subtensor | AdvancedSubtensor) and not rvs_in_graph(node.inputs[1:]):
            chosen = op.make_node(pt.as_tensor(rows[0]), *node.inputs[1:]).outputs[0]
            return first._replace(rows=chosen.eval(mode=INTERPRETED))
        if isinstance(op, Join) and len(rows) == sum(each.ndim == 1 for each in node.inputs):
            return Origin(first.forward, np.concatenate(rows), any(e.computed for e in given))
        if isinstance(op, Elemwise) and all(np.array_equal(each, rows[0]) for each in rows):
            return first._replace(computed=True)
    return Origin(first.forward, None, True)


def tied_to(table: pd.DataFrame, predicted: TensorVariable) -> tuple[TensorVariable, pd.DataFrame]:
    """The prediction for each row of `table`, and its place, time, quantity and ``point``.

    The units of the second are those of the predictions, as far as they are known.
    """
    origin = origin_of(predicted)
    if origin is None:
        return predicted, as_points(table, ("time",)).assign(point=-1)
    points, clock = origin.forward.points, getattr(origin.forward, "clock", Clock())
    assert points is not None
    units = units_of(points)
    rows = as_points(table, ("time",), units)
    if origin.computed and (found := foreign_unit(table, rows["quantity"], units)):
        raise ValueError(
            f"The table's {found[0]} values are in {found[1]!r} and the simulator's in "
            f"{units[found[0]]!r}, and the model computes with the predictions before they are "
            "observed. Convert the table; if the model does that, drop the table's 'unit' column."
        )
    if origin.rows is None or origin.rows.ndim != 1:
        return predicted, rows.assign(point=-1)
    chosen = matching_points(table, points.iloc[origin.rows], clock)
    if not np.array_equal(chosen, np.arange(len(origin.rows))):
        if origin.computed:
            raise ValueError(
                "The table's rows are not the simulator's points in their order, and the model "
                "computes with the predictions before they are observed. Give the simulator the "
                "same table as its points."
            )
        predicted = predicted[chosen]
    return predicted, rows.assign(point=origin.rows[chosen])
