"""Where a loader's next loop begins, and how far its last loop has come.

A `DataLoader` asks for steps by their numbers, often from copies of the loader in its workers.
Those copies share a few flags with the original, so that neither goes on from a stale position.
"""

import os
from multiprocessing import RawArray
from multiprocessing.context import get_spawning_popen
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.reader.wiring import is_called_from, miswired

_IS_REPLACED, _FLAGS = 0, 1024
"""After the first flag comes one for each worker, which it sets when it begins a loop."""


class Position:
    def __init__(self, start_step: int) -> None:
        self.start_step = start_step
        self._next_step = start_step
        self._has_begun = False
        self._last_asked: int | None = None
        """The last step that a `DataLoader` asked of this copy."""
        self._may_restart = is_called_from("torchdata")
        """torchdata also loads the state of a loop that has ended, and then asks for step 0."""
        self._process = os.getpid()
        self._shared = RawArray("b", _FLAGS)

    def __getstate__(self) -> dict[str, Any]:
        """A copy shares memory only if it goes to a process that is being started."""
        return vars(self) if get_spawning_popen() else vars(self) | {"_shared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_shared"] is None:
            self._process, self._shared = os.getpid(), RawArray("b", _FLAGS)

    def begin_loop(self) -> int:
        """Return the first step of a loop in this process."""
        self._begin(self._first_step(any(self._shared[1:])))
        self._shared[1:] = [False] * (_FLAGS - 1)
        return self.start_step

    def _first_step(self, is_used: bool) -> int:
        return 0 if self._has_begun or is_used else self.start_step

    def _begin(self, first: int) -> None:
        self.start_step = self._next_step = first
        self._has_begun, self._last_asked = True, None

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
        stride, flag = (worker.num_workers, 1 + worker.id) if worker else (1, 1)
        if self._last_asked is None or step != self._last_asked + stride:
            first = self._first_step(self._shared[flag] or (self._may_restart and step < stride))
            if not first <= step < first + stride:
                raise miswired(
                    f"A `DataLoader` asked for step {step:,} out of turn. It must go one step at a "
                    f"time, and its next loop must begin at step {first:,}."
                )
            self._begin(first)
            self._shared[flag] = True
        self.hand_out(step)
        self._last_asked = step

    def next_step(self) -> int:
        """The step after the last one that was trained on. torchdata keeps track of what it has
        read ahead, and no other `DataLoader` does."""
        if any(self._shared[1:]) and not is_called_from("torchdata"):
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
