"""Results whose draws are known in closed form, laid out as `gw.invert` lays out its own."""

from html.parser import HTMLParser

import numpy as np
import xarray as xr

import pymc_gwsource as gw
from pymc_gwsource.forward import inputs_to_json
from pymc_gwsource.site.points import points_to_coords


def group(draws, chains=2):
    return xr.Dataset(
        {
            name: (
                ("chain", "draw", *(f"{name}_{axis}" for axis in range(values.ndim - 1))),
                values.reshape(chains, -1, *values.shape[1:]),
            )
            for name, values in draws.items()
        }
    )


def result_of(simulator, posterior, prior, fitted, terms=None):
    """`posterior` and `prior` hold draws of the simulator's inputs; `terms` are error terms."""
    inputs = {
        name: gw.Input(**vars(simulator.inputs[name]) | {"shape": values.shape[1:]})
        for name, values in posterior.items()
    }
    groups = {"posterior": group(posterior), "prior": group(prior, 1)}
    groups["simulator_inputs"] = group(posterior).assign_attrs(
        simulator.description(), inputs=inputs_to_json(inputs)
    )
    groups["simulator_prior_inputs"] = group(prior, 1)
    groups["simulator_output"] = (
        group({"output": fitted})
        .rename(output_0="point")
        .assign_coords(points_to_coords(simulator.points))
    )
    if terms:
        errors = group({"error": np.tile(list(terms.values()), (len(fitted), 1))})
        groups["posterior"] = groups["posterior"].merge(errors.assign_coords(error_0=list(terms)))
    groups["checks"] = xr.Dataset(
        {"passed": ("check", [True, True]), "message": ("check", ["Converged.", "Fits."])},
        {"check": ["r_hat", "misfit"]},
    )
    result = xr.DataTree.from_dict(groups)
    result.attrs["model"] = ""
    return result


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
