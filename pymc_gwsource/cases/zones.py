"""One source and three wells in a zoned aquifer, with K, release rates and dispersivity unknown."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import pymc_gwsource as gw

from ..forward import ForwardModel
from ..simulators.aquifer import Aquifer, AquiferSimulator
from ..site.features import FixedHead

if TYPE_CHECKING:
    import pymc as pm

_DATA = Path(__file__).parent / "data"
_PERIOD_ENDS = 91.25 * np.arange(9)
_TRUE_K = (143.5, 36.2, 13.4, 212.4, 59.8, 7.2)


@dataclass(frozen=True, eq=False)
class Case:
    """A site with synthetic measurements, and the values that made them.

    Attributes:
        aquifer: The `gw.Aquifer`.
        simulator: Takes `K` (m/d, per zone), `P` (g/s, per period), `aL` and `aT` (m).
        observations: ``well``, ``x``, ``y``, ``time`` (d), ``value`` and ``sigma`` (mg/L).
        priors: ``lower``, ``upper``, ``mean`` and ``variance`` of each truncated normal prior.
        truth: The true value of each input.
        published: The measurements that the paper prints, if it does.
    """

    aquifer: Aquifer
    simulator: AquiferSimulator
    observations: pd.DataFrame
    priors: pd.DataFrame
    truth: dict[str, Any]
    published: pd.DataFrame | None

    @property
    def bounds(self) -> dict[str, tuple[Any, Any]]:
        """The (lower, upper) range of each input."""
        return {
            name: (self._prior(name, "lower"), self._prior(name, "upper")) for name in self.truth
        }

    def model(
        self, forward: ForwardModel | None = None, observations: pd.DataFrame | None = None
    ) -> "pm.Model":
        """The PyMC model: the priors, and normal errors of known size.

        Args:
            forward: A surrogate to use in place of the simulator.
            observations: Another table with ``value`` and ``sigma``, for the same points.
        """
        import pymc as pm  # a worker that only simulates does not need it

        forward = self.simulator if forward is None else forward
        data = self.observations if observations is None else observations
        if not {"value", "sigma"} <= set(data) or len(data) != len(self.observations):
            raise ValueError(
                "observations needs the columns 'value' and 'sigma', and one row for each of "
                f"the case's {len(self.observations)} points."
            )
        dims = {"K": "zone", "P": "period"}
        coords = {dim: np.arange(len(self.truth[name])) + 1 for name, dim in dims.items()}
        with pm.Model(coords=coords) as model:
            inputs = {
                name: pm.TruncatedNormal(
                    name,
                    mu=self._prior(name, "mean"),
                    sigma=np.sqrt(self._prior(name, "variance")),
                    lower=lower,
                    upper=upper,
                    dims=dims.get(name),
                )
                for name, (lower, upper) in self.bounds.items()
            }
            sigma, value = np.asarray(data["sigma"]), np.asarray(data["value"])
            pm.Normal("c_obs", forward(**inputs), sigma, observed=value)
        return model

    def _prior(self, name: str, column: str) -> Any:
        values = self.priors.loc[self.priors.index.str.startswith(name), column].to_numpy(float)
        return values if np.ndim(self.truth[name]) else float(values[0])


def three_zones(engine: str = "builtin", **options: Any) -> Case:
    """Steady flow through three zones. `options` are those of `gw.Aquifer.simulator`."""
    heads = [gw.FixedHead("west", 58.0), gw.FixedHead("east", 50.0)]
    return _case("three_zones", 375.0, heads, 0.0, engine=engine, **options)


def six_zones(engine: str = "builtin", **options: Any) -> Case:
    """Seasonal flow through six zones. `options` are those of `gw.Aquifer.simulator`."""
    heads = [
        gw.FixedHead("west", [64.06, 64.06, 61.94, 61.94] * 2, times=_PERIOD_ENDS),
        gw.FixedHead("east", [50.71, 49.29, 49.29, 50.71] * 2, times=_PERIOD_ENDS),
    ]
    return _case("six_zones", 425.0, heads, 1e-4, engine=engine, **options)


def _case(
    name: str, source_x: float, heads: list[FixedHead], specific_storage: float, **options: Any
) -> Case:
    folder = _DATA / name
    zones = np.loadtxt(folder / "zones.csv", delimiter=",", dtype=int)
    source = gw.Source(
        source_x, 575.0, rate=gw.Unknown("P"), unit="g/s", times=_PERIOD_ENDS[:4], name="source"
    )
    aquifer = gw.Aquifer(
        grid=gw.Grid(24, 32, 50.0),
        thickness=30.0,
        zones=zones,
        K=gw.Unknown("K"),
        porosity=0.3,
        specific_storage=specific_storage,
        longitudinal_dispersivity=gw.Unknown("aL"),
        transverse_dispersivity=gw.Unknown("aT"),
        heads=heads,
        sources=[source],
        end=_PERIOD_ENDS[-1],
        steps=80,
        advection="tvd",
    )
    observations = pd.read_csv(folder / "observations.csv")
    K, P = np.array(_TRUE_K[: zones.max()]), np.array([29.3, 21.3, 12.8])
    published = folder / "published.csv"
    return Case(
        aquifer=aquifer,
        simulator=aquifer.simulator(observations, **options),
        observations=observations,
        priors=pd.read_csv(folder / "priors.csv", index_col="name"),
        truth={"K": K, "P": P, "aL": 20.0, "aT": 4.0},
        published=pd.read_csv(published) if published.exists() else None,
    )
