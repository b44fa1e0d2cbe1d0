"""Where a loader's next loop begins, and how far its last loop has come.

A `DataLoader` asks for steps by their numbers, often from copies of the loader in its workers.
Those copies share two numbers with the original, so that neither goes on from a stale position.
"""

import os
from multiprocessing import RawArray
from multiprocessing.context import get_spawning_popen
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.reader.wiring import is_called_from, miswired

_IS_REPLACED, _WORKERS_SEED = range(2)


class Position:
    def __init__(self, start_step: int) -> None:
        self.start_step = start_step
        self._next_step = start_step
        self._has_begun = False
        self._last_asked: int | None = None
        """The last step that a `DataLoader` asked of this copy."""
        self._process = os.getpid()
        self._shared = RawArray("q", 2)

    def __getstate__(self) -> dict[str, Any]:
        """A copy shares memory only if it goes to a process that is being started."""
        return vars(self) if get_spawning_popen() else vars(self) | {"_shared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_shared"] is None:
            self._process, self._shared = os.getpid(), RawArray("q", 2)

    def begin_loop(self, workers_seed: int = 0) -> int:
        self.start_step = self._next_step = self._first_step(workers_seed)
        self._has_begun, self._last_asked = True, None
        self._shared[_WORKERS_SEED] = workers_seed
        return self.start_step

    def _first_step(self, workers_seed: int) -> int:
        """Only one loop begins at `start_step`. Its workers know each other by their seed."""
        is_used = self._has_begun or self._shared[_WORKERS_SEED] not in (0, workers_seed)
        return 0 if is_used else self.start_step

    def hand_out(self, step: int) -> None:
        if self._shared[_IS_REPLACED]:
            raise PretokError(
                "A state was loaded after this loop, or its `DataLoader`'s workers, had started. "
                "Begin a new loop over the loader itself."
            )
        self._next_step = step + 1

    def hand_to_data_loader(self, step: int) -> None:
        """Require the steps in order. Each worker is asked for every so many of them."""
        from torch.utils.data import get_worker_info

        worker = get_worker_info()
        stride, seed = (worker.num_workers, worker.seed - worker.id) if worker else (1, 0)
        if (last := self._last_asked) is None or step != last + stride:
            first = self._first_step(seed)
            if not first <= step < first + stride:
                due = first if last is None else last + stride
                raise miswired(f"A `DataLoader` asked for step {step:,} when step {due:,} was due.")
            self.begin_loop(seed)
        self.hand_out(step)
        self._last_asked = step

    def next_step(self) -> int:
        """The step after the last one that was trained on. torchdata keeps track of what it has
        read ahead, and no other `DataLoader` does."""
        is_behind_one = self._last_asked is not None or self._shared[_WORKERS_SEED]
        if is_behind_one and not is_called_from("torchdata"):
            raise miswired(
                "Behind a `DataLoader`, the loader cannot know how many steps were trained on, "
                "unless you say so with `state_dict(step=...)`."
            )
        return self._next_step

    def replace(self, start_step: int) -> "Position":
        """Stop the loops and the workers that hold this position, and return a new one."""
        if os.getpid() == self._process:  # torchdata loads a state in each worker
            self._shared[_IS_REPLACED] = True
        return Position(start_step)
