"""Run a task on a Dask worker, if the worker has the driver's software, until it is cancelled.

Dask cannot stop a task that has started, so each one watches for its own cancellation.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pretok_assets.engine.software import software
from pretok_assets.engine.stopping import WorkersError, run_guarded

SAME_SOFTWARE = "Install the same versions on every machine, and restart the workers."


@dataclass(frozen=True)
class _Call:
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _run, self.arguments


def as_call(task: Callable[[], Any], key: str) -> bytes:
    """Return bytes that run the task when they are unpickled, and evaluate to its result.

    The scheduler therefore needs no pretok. A worker with the wrong version fails inside the task,
    where the driver sees the error, and before it has unpickled any class that may have changed.
    """
    import cloudpickle

    return pickle.dumps(_Call((software(), key, cloudpickle.dumps(task))))


def _run(wanted: dict[str, str], key: str, pickled: bytes) -> Any:
    """Run a task on a worker, after comparing the worker's software with the driver's.

    Every release must keep this name and signature, so that it can report a mismatch with another.
    """
    from distributed import get_worker

    worker, found = get_worker(), software()
    if differences := [
        f"{name} {found.get(name)} where this machine has {wanted[name]}"
        for name in wanted
        if found.get(name) != wanted[name]
    ]:
        raise WorkersError(
            f"The Dask worker at {worker.address} has {', and '.join(differences)}, so it could "
            f"write other bytes.\n{SAME_SOFTWARE}"
        )

    def require_wanted() -> None:
        # The scheduler cancels the tasks of a driver whose connection has closed.
        task = worker.state.tasks.get(key)
        if task is None or task.state == "cancelled":
            raise WorkersError(f"The task was cancelled on the Dask worker at {worker.address}.")

    return run_guarded(pickle.loads(pickled), require_wanted)
