"""Runs in other processes, each of which first repeats a run that this process has made."""

import pickle
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Protocol, runtime_checkable

import cloudpickle
import loky
import numpy as np

from ..forward import Inputs
from ..simulators.base import BaseSimulator
from .attempt import Run, attempt, describe
from .reference import Reference

# In a worker. Each thread has its own simulator, since a user's need not be safe to share.
_unpacked = threading.local()
_parcel_at_start = b""


@runtime_checkable
class DaskClient(Protocol):
    """Not an Executor itself, but it hands one out."""

    def get_executor(self, *, pure: bool) -> Executor: ...
    def submit(self, function: Callable, /, *arguments: object, pure: bool) -> object: ...


class UnfitWorkers(Exception):
    """The workers cannot be given this process's model, or do not reproduce it."""


class Workers:
    """The workers of `executor`; for None, new processes with today's folder and environment."""

    def __init__(
        self,
        executor: Executor | DaskClient | None,
        simulator: BaseSimulator,
        inputs: Inputs,
        reference: Reference,
    ) -> None:
        self._reference, self._own = reference, executor is None
        self._parcel = _packed((simulator, inputs, reference.run.inputs))
        self._checked: set[str] = set()
        sent: object = self._parcel
        if executor is None:
            executor, sent = self._new_pool(), None
        elif isinstance(executor, DaskClient):
            # A task's result goes to each worker once and, unlike scattered data, outlives them.
            sent = executor.submit(bytes, self._parcel, pure=False)
            executor = executor.get_executor(pure=False)
        self._executor, self._arguments = executor, (uuid.uuid4().hex, sent)

    @property
    def repeated_runs(self) -> int:
        return len(self._checked)

    def run(self, vectors: list[np.ndarray]) -> Generator[Run, None, None]:
        """The runs as they end. Raises `UnfitWorkers` in place of one that cannot be trusted."""
        while vectors:
            lost = yield from self._batch(vectors, final=not self._own)
            # A crash takes the whole pool down. One of the first that were lost caused it.
            suspects, vectors = lost[: loky.cpu_count()], lost[loky.cpu_count() :]
            for vector in suspects:
                yield from self._batch([vector], final=True)

    def close(self) -> None:
        if self._own:
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]

    def _new_pool(self) -> Executor:
        return loky.ProcessPoolExecutor(initializer=_keep, initargs=(self._parcel,))

    def _batch(
        self, vectors: list[np.ndarray], final: bool
    ) -> Generator[Run, None, list[np.ndarray]]:
        """Yields runs, and returns those lost with their pool; if `final`, they are outages."""
        lost, broken = [], False
        task = partial(self._submit, *self._arguments)
        with closing(as_they_end(task, vectors)) as futures:
            for row, future in futures:
                try:
                    worker, repeat, run = future.result()
                except (MemoryError, UnfitWorkers):
                    raise
                except Exception as error:
                    broken |= isinstance(error, BrokenExecutor)
                    if final or not broken:
                        yield Run(vectors[row], None, f"A worker was lost. {describe(error)}", True)
                    else:
                        lost.append(row)
                    continue
                self._checked.add(worker)
                if difference := self._reference.difference(repeat):
                    raise UnfitWorkers(
                        f"For the same inputs as this process, a worker gives {difference}. It "
                        "may have another folder, program, or state or version of a module"
                    )
                yield run._replace(inputs=vectors[row])
        if broken and self._own:
            self.close()
            self._executor = self._new_pool()
        return [vectors[row] for row in sorted(lost)]

    def _submit(self, token: str, parcel: object, vector: np.ndarray) -> Future:
        try:
            return self._executor.submit(_work, token, parcel, vector)  # type: ignore[arg-type]
        except BrokenExecutor as error:
            failed: Future = Future()
            failed.set_exception(error)
            return failed


def as_they_end(
    submit: Callable[[np.ndarray], Future], vectors: list[np.ndarray]
) -> Generator[tuple[int, Future], None, None]:
    """Each vector's position and finished future. Closing this cancels the rest."""
    rows: dict[Future, int] = {}
    try:
        for row, vector in enumerate(vectors):
            rows[submit(vector)] = row
        for future in as_completed(rows):
            yield rows.pop(future), future
    finally:
        for future in rows:
            future.cancel()


def _packed(contents: object) -> bytes:
    """Pickled with the user's own modules as they stand now, which a new import would not give."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [module for module in _users_modules() if module.__name__ not in registered]
    for modules in (own, []):  # a module that cannot be pickled may still be imported
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(contents)
        except Exception as error:
            reason = describe(error)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    raise UnfitWorkers(f"The simulator cannot be sent to another process ({reason})")


def _users_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
        installed = file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file
        ours = name.partition(".")[0] == __name__.partition(".")[0]
        if file.endswith(".py") and not (installed or ours) and module.__name__ == name:
            yield module


def _keep(parcel: bytes) -> None:
    global _parcel_at_start
    _parcel_at_start = parcel


def _work(token: str, parcel: bytes | None, vector: np.ndarray) -> tuple[str, Run, Run]:
    """In a worker: its name, its repeat of the reference, and the run, both without inputs."""
    here, nothing = _unpacked, np.zeros(0)
    if getattr(here, "token", None) != token:
        try:
            here.simulator, here.inputs, probe = pickle.loads(parcel or _parcel_at_start)
        except Exception as error:
            here.token = None
            raise UnfitWorkers(f"A worker cannot load the simulator ({describe(error)})") from None
        here.repeat = attempt(here.simulator, here.inputs, probe)._replace(inputs=nothing)
        here.token, here.name = token, uuid.uuid4().hex
    run = (
        here.repeat if here.repeat.output is None else attempt(here.simulator, here.inputs, vector)
    )
    return here.name, here.repeat, run._replace(inputs=nothing)
