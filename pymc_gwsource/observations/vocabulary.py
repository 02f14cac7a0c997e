"""Loads ``vocabulary.toml``, and words the reader's warnings."""

import tomllib
import warnings
from importlib.resources import files
from pathlib import Path

VOCABULARY = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
WORDS = VOCABULARY["words"]


def warn(message: str) -> None:
    """A warning at the user's own line."""
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)
