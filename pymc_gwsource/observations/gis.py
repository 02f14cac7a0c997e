"""Points from a GeoDataFrame, or from a file that GeoPandas reads."""

from pathlib import Path

import pandas as pd

from .columns import key

_SUFFIXES = """.shp .shz .zip .gpkg .gdb .geojson .geojsonl .geojsons .json .topojson .fgb .gml .kml
    .kmz .gpx .mif .dxf .sqlite .parquet .geoparquet"""


def is_spatial(source: str | Path | pd.DataFrame) -> bool:
    if isinstance(source, pd.DataFrame):
        return getattr(type(source), "crs", None) is not None
    path = Path(source)
    mapinfo = path.suffix.lower() == ".tab" and path.with_suffix(".map").exists()
    return mapinfo or path.is_dir() or path.suffix.lower() in _SUFFIXES.split()


def as_table(source: str | Path | pd.DataFrame, crs: str | None) -> tuple[pd.DataFrame, str]:
    """The attributes with ``x``, ``y`` and ``crs``, in `crs` if given; and the unit of x and y."""
    try:
        import geopandas
    except ImportError:
        raise ImportError("GIS files need GeoPandas: pip install 'pymc-gwsource[gis]'.") from None

    if isinstance(source, pd.DataFrame):
        points = source
    else:
        path = Path(source).resolve(strict=True)
        read = geopandas.read_parquet if path.suffix.endswith("parquet") else geopandas.read_file
        try:
            points = read(path)
        except RuntimeError as error:
            raise ValueError(f"GeoPandas cannot read it: {error}") from None
    if getattr(points, "active_geometry_name", None) is None:
        raise ValueError("It has no geometry. Give a layer of points, or a table with x and y.")
    if crs is not None and points.crs is None:
        raise ValueError("It states no coordinate system to convert from. Set one with set_crs.")
    points = points if crs is None else points.to_crs(crs)
    if points.crs is not None and points.crs.is_geographic:
        raise ValueError(
            f"The points are in degrees ({points.crs.name}). Give the model's projected "
            "coordinate system, as in crs='EPSG:26912'."
        )
    shapes = points.geometry
    single = shapes.geom_type.isin(["Point", "MultiPoint"]) & (shapes.count_geometries() == 1)
    if (other := ~(single | shapes.isna() | shapes.is_empty)).any():
        raise ValueError(
            f"Feature {other.idxmax()} is a {shapes[other].geom_type.iloc[0]}. Give one point for "
            "each well."
        )
    table = pd.DataFrame(points.drop(columns=shapes.name))
    # Attributes may be left from another projection, so the geometry decides.
    table = table.rename(columns={c: f"{c} in file" for c in table if key(str(c)) in ("x", "y")})
    table = table.assign(x=shapes.bounds["minx"].to_numpy(), y=shapes.bounds["miny"].to_numpy())
    if points.crs is None:
        return table, ""
    return table.assign(crs=points.crs.to_string()), points.crs.axis_info[0].unit_name
