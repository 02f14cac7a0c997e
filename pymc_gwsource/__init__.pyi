from .forward import Input as Input
from .runs.design import run_design as run_design
from .simulators.base import SimulationError as SimulationError
from .simulators.function import Simulator as Simulator
from .site.unknown import Unknown as Unknown
