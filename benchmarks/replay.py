"""Replay a recorded build on any number of workers. This is a simulation.

The driver does what it did, in the same order and on a core of its own. A task that it sends goes
to the worker that is free first, and a result that it asks for keeps it waiting until one is there.
It leaves out what cores share: the disk, caches, the memory's bandwidth and the kernel's locks.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

START_UP = "start-up"


class Step(NamedTuple):
    """The driver works for a while, and then sends a task or takes a result."""

    label: str
    batch: int
    """The number of the list of tasks that this step belongs to. List 0 starts the workers."""
    driver_seconds: float
    task_seconds: float | None = None
    """How long the task took, or None if the step takes a result."""
    is_cold: bool = False
    """Whether the task was its worker's first of this batch."""


class Timeline(NamedTuple):
    """The driver's seconds, by the label of the batch that they lead up to."""

    working: Counter[str]
    waiting: Counter[str]

    @property
    def seconds(self) -> float:
        return self.working.total() + self.waiting.total()


def replay(steps: Sequence[Step], workers: int) -> Timeline:
    """Simulate the build. With one worker the driver runs the tasks itself, as in a real build."""
    surcharges, timeline, now = _cold_surcharges(steps), Timeline(Counter(), Counter()), 0.0
    free = [(0.0, worker) for worker in range(workers)]
    ends, used = defaultdict[int, list[float]](list), set[tuple[int, int]]()
    for step in _with_start_up(steps, workers):
        now += step.driver_seconds
        timeline.working[step.label] += step.driver_seconds
        until = now
        if step.task_seconds is not None:
            free_at, worker = heapq.heappop(free)
            colder = ((step.batch, worker) not in used) - step.is_cold
            end = max(now, free_at) + max(0, step.task_seconds + colder * surcharges[step.batch])
            used.add((step.batch, worker))
            heapq.heappush(free, (end, worker))
            heapq.heappush(ends[step.batch], end)
            until = end if workers == 1 else now
        elif ends[step.batch]:
            until = max(now, heapq.heappop(ends[step.batch]))
        timeline.waiting[step.label] += until - now
        now = until
    return timeline


def _cold_surcharges(steps: Sequence[Step]) -> dict[int, float]:
    """Estimate, for each batch, how much longer a worker's first task takes than its later ones.

    A first task fills caches and touches fresh memory, and with many workers most tasks are first.
    Tasks run in order of size, so the cold ones are compared with the warm ones just after them.
    """
    cold, warm = defaultdict[int, list[float]](list), defaultdict[int, list[float]](list)
    for step in steps:
        if step.task_seconds is not None:
            (cold if step.is_cold else warm)[step.batch].append(step.task_seconds)
    gaps = {b: median(cold[b]) - median(times[: len(cold[b])]) for b, times in warm.items()}
    return defaultdict(float, {batch: max(0, gap) for batch, gap in gaps.items()})


def _with_start_up(steps: Sequence[Step], workers: int) -> Iterator[Step]:
    """Give every simulated worker the median start-up cost of the real ones."""
    real = [step for step in steps if step.label == START_UP and step.is_cold]
    typical = real[0]._replace(task_seconds=median(step.task_seconds or 0 for step in real))
    yield typical if workers > 1 else typical._replace(task_seconds=None)
    each = median(step.driver_seconds for step in real[1:])
    yield from [typical._replace(driver_seconds=each)] * (workers - 1)
    yield from (step for step in steps if step.label != START_UP)
