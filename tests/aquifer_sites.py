"""Seeded random sites that between them use every feature of gw.Aquifer."""

from dataclasses import replace

import numpy as np
import pandas as pd

import pymc_gwsource as gw


def small_simulator(K=10):
    aquifer = gw.Aquifer(
        grid=gw.Grid(3, 6, 20),
        thickness=10,
        K=K,
        porosity=0.25,
        longitudinal_dispersivity=10,
        transverse_dispersivity=2,
        heads=[gw.FixedHead("west", 21), gw.FixedHead("east", 20)],
        sources=[gw.Source(30, 30, rate=gw.Unknown("rate"), unit="g/d")],
        end=200,
        steps=4,
    )
    return aquifer.simulator({"x": [55, 75], "y": [30, 38], "time": 200})


def random_site(seed):
    """A site, its points, and values for its unknowns. The seed's digits switch features on."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(9, 14, 2)
    active = np.ones((rows, columns), bool)
    if seed % 2:
        active[:2, 3:5] = active[-2, -4] = False
    grid = gw.Grid(
        int(rows),
        int(columns),
        rng.uniform(15, 30, 2),
        origin=(500_000, 4_200_000),
        rotation=rng.uniform(-180, 180),
        active=active,
    )

    def place():
        return grid.to_map(rng.uniform(3, rows - 3), rng.uniform(2, columns - 2))

    zones = rng.integers(1, 4, grid.shape)
    values = {"P": rng.uniform(0.5, 2, 2), "began": rng.uniform(0, 150), "n": rng.uniform(0.2, 0.3)}
    values["x"], values["y"] = place()
    if seed % 3:
        K, values["K"] = gw.Unknown("K"), rng.uniform(3, 20, 3)
    else:
        K = rng.lognormal(2, 0.8, grid.shape)
    if seed % 4 < 2:
        heads = gw.RegionalFlow(gradient=gw.Unknown("i"), azimuth=rng.uniform(0, 360), head=20)
        values["i"] = rng.uniform(0.003, 0.01)
    else:
        heads = [
            gw.FixedHead("west", gw.Unknown("h"), times=[0, "2020-05-17", 400]),
            gw.FixedHead("east", 20 + rng.uniform(0, 0.05, grid.shape)),
        ]
        values["h"] = rng.uniform(21, 22, 2)
    sources = [
        gw.Source(*place(), rate=gw.Unknown("P"), unit="kg/d", times=[10, "2020-03-20", 222]),
        gw.Source(
            gw.Unknown("x"),
            gw.Unknown("y"),
            start=gw.Unknown("began"),
            duration=130,
            **({"concentration": 80} if seed % 5 < 2 else {"rate": 9, "unit": "mg/s", "size": 40}),
        ),
    ]
    if seed % 5 in (1, 2):
        sources.append(gw.Source(*grid.to_map(4.5, 4.5), concentration=60, start=40, stop=300))
    wells = [
        gw.Well(*place(), rate=[-30, -10], times=[0, 170, 333]),
        gw.Well(*place(), rate=15, concentration=None if seed % 2 else 40),
    ]
    reactive = {"retardation": [1.0, 1.5, 2.5], "decay": 2e-3} if seed % 7 < 4 else {}
    aquifer = gw.Aquifer(
        grid=grid,
        thickness=12,
        zones=zones,
        K=K,
        porosity=[gw.Unknown("n"), 0.25, 0.3],
        longitudinal_dispersivity=rng.uniform(2, 20),
        transverse_dispersivity=rng.uniform(0.2, 2, 3),
        diffusion=0.05 * (seed % 3 == 1),
        recharge=rng.uniform(0, 5e-4, grid.shape) * (seed % 3 != 2),
        specific_storage=2e-3 * (seed % 6 < 3),
        background=1.5 * (seed % 4 in (1, 2)),
        advection={1: "tvd", 4: "upstream"}.get(seed % 6, "utvd"),
        heads=heads,
        sources=sources,
        wells=wells if seed % 8 != 3 else [],
        start="2020-01-01",
        end=400,
        steps=20,
        **reactive,
    )
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 7, 55, 120, 201, 290, 400], "D")
    points = pd.DataFrame(
        [
            {"well": f"{quantity} {n}", "x": x, "y": y, "time": date, "quantity": quantity}
            for n, (x, y) in enumerate(place() for _ in range(4))
            for quantity in ("concentration", "head")
            for date in dates
        ]
    )
    return aquifer, points, values


def unknown_site(seed):
    """A random site in which every number is unknown, its points, and values for the unknowns."""
    aquifer, points, _ = random_site(seed)
    rng, grid = np.random.default_rng([seed, 1]), aquifer.grid
    values = {}

    def unknown(name, value):
        values[name] = np.asarray(value, float)
        return gw.Unknown(name)

    def about(name, value, shape=()):
        return unknown(name, value * rng.uniform(0.8, 1.25, shape))

    def field(name, value):
        form = rng.integers(3)
        if form == 0:
            return [about(f"{name}_1", value), value, about(f"{name}_3", value)]
        return about(name, value, grid.shape if form == 1 else (3,) if name == "K" else ())

    def place(name):
        x, y = grid.to_map(rng.uniform(3, grid.rows - 3), rng.uniform(2, grid.columns - 2))
        return unknown(f"x_{name}", x), unknown(f"y_{name}", y)

    def times(name, *edges):
        return [unknown(f"{name}_{edge}", edge + rng.uniform(0, 15)) for edge in edges]

    transient = seed % 4 != 0
    if seed % 3 == 0:
        heads = gw.RegionalFlow(
            gradient=about("i", 0.006), azimuth=about("azimuth", 200), head=about("level", 20)
        )
    else:
        turn = {"times": [0, about("turn", 150), 400]} if transient else {}
        heads = [
            gw.FixedHead("west", unknown("h", rng.uniform(21, 22, 2 if turn else ())), **turn),
            gw.FixedHead("east", unknown("east", 20 + rng.uniform(0, 0.05, grid.shape))),
        ]
    sources = [
        gw.Source(*place("a"), rate=about("a", 1, 2), unit="kg/d", times=times("ta", 10, 80, 222)),
        gw.Source(
            *place("b"),
            rate=about("b", 9),
            unit="mg/s",
            size=[about("width_b", 45), about("height_b", 45)],
            start=about("start_b", 50),
            stop=about("stop_b", 250),
        ),
    ]
    if seed % 5 < 3:
        if seed % 2:
            when = {"times": times("tc", 40, 130, 280)}
        else:
            when = {"start": about("start_c", 70), "duration": about("lasts", 130)}
        strength = about("c", 80, 2 if seed % 2 else ())
        sources.append(
            gw.Source(*place("c"), concentration=strength, size=about("size_c", 55), **when)
        )
    pumps = {"times": times("tp", 0, 170, 333)} if transient else {}
    injects = {"start": about("start_w", 100)} if transient else {}
    if seed % 2:
        injects["concentration"] = about("injected", 40)
    wells = [
        gw.Well(*place("p"), rate=about("p", -20, 2 if pumps else ()), **pumps),
        gw.Well(*place("w"), rate=about("w", 15), **injects),
    ]
    typical = {
        "K": 10,
        "porosity": 0.25,
        "longitudinal_dispersivity": 10,
        "transverse_dispersivity": 1.5,
        "diffusion": 0.05,
        "retardation": 1.5,
        "decay": 2e-3,
        "recharge": 2e-4,
        "specific_storage": 2e-3 if seed % 4 > 1 else 0,
    }
    aquifer = replace(
        aquifer,
        **{name: field(name, value) if value else 0.0 for name, value in typical.items()},
        thickness=about("thickness", 12),
        background=about("background", 1.5) if seed % 3 != 1 else 0.0,
        heads=heads,
        sources=sources,
        wells=wells,
    )
    return aquifer, points, values


def gradient_error(simulator, values, gradients, cotangents, rng):
    """The worst input's relative error against central differences, in a random direction.

    A long difference can span one of the limiter's kinks and a short one is noisy, so each input
    takes the best of three.
    """
    exact, errors = simulator.loosened(1e-13), []
    for name, value in values.items():
        is_place, is_head = name[:2] in ("x_", "y_"), name in ("h", "east", "level")
        direction = rng.choice([-1, 1], np.shape(value)) * (
            100 if is_place else 1 if is_head else value
        )
        ours = (gradients[name] * direction).reshape(len(cotangents), -1).sum(axis=1)
        error = np.inf
        for step in (1e-5, 1e-4, 1e-6):
            up, down = (exact.run(**values | {name: value + s * direction}) for s in (step, -step))
            theirs = cotangents @ (up - down) / (2 * step)
            # An input that has no effect, as a common level has on the plume, has only noise.
            size = max(np.linalg.norm(theirs), 1e-5 * np.linalg.norm(cotangents @ up))
            if (error := min(error, np.linalg.norm(ours - theirs) / size)) < 1e-5:
                break
        errors.append((error, name))
    return max(errors)


def worst_error(points, values, reference):
    """The largest difference as a share of its well's peak; for heads, of the range of heads."""
    table = points.assign(error=np.abs(values - reference), size=np.abs(reference))
    if "quantity" in table and (heads := table["quantity"] == "head").any():
        table.loc[heads, "size"] = np.ptp(reference[heads])
    worst = table.groupby("well")[["error", "size"]].max()
    return (worst["error"] / worst["size"]).max()
