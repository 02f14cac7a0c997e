"""Reading a saved surrogate."""

from pathlib import Path

import xarray as xr

from .base import FORMAT_VERSION, Surrogate
from .dcn import DCN
from .gp import GP
from .sae import SAE

KINDS: dict[str, type[Surrogate]] = {"DCN": DCN, "SAE": SAE, "GP": GP}


def load_surrogate(path: str | Path | xr.DataTree) -> Surrogate:
    """Read a file written by a surrogate's ``save``, or take the one in a `gw.invert` result.

    The file holds numbers and text, never code.
    """
    advice = "Name a file written by a surrogate's save method."
    try:
        if isinstance(path, xr.DataTree):
            dataset, path = path.children.get("surrogate", path).to_dataset(), "the result"
        else:
            dataset = xr.load_dataset(path, engine="h5netcdf")
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no file {str(path)!r}. {advice}") from None
    except OSError:
        raise ValueError(f"{str(path)!r} is damaged or not a netCDF file. {advice}") from None
    if "surrogate" not in dataset.attrs:
        raise ValueError(f"{str(path)!r} holds no surrogate. {advice}")
    if dataset.attrs["format_version"] > FORMAT_VERSION or dataset.attrs["surrogate"] not in KINDS:
        raise ValueError(
            f"{str(path)!r} was written by pymc_gwsource "
            f"{dataset.attrs['pymc_gwsource_version']}, in a later format. Upgrade to read it."
        )
    return KINDS[dataset.attrs["surrogate"]].from_dataset(dataset)
