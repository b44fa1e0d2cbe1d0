"""Run a step again in a new process, which has none of a worker's state, and another hash seed."""

import json
import math
import os
import pickle
import subprocess
import sys
from typing import Any

import pyarrow as pa

from pretok_assets.errors import PretokError
from pretok_assets.steps.calling import Fields, Result, StepFault, call, decode
from pretok_assets.steps.code import Code
from pretok_assets.steps.importing import CannotStart

_TOLERANCE = 1e-4
"""Another processor, or another number of threads, rounds a model's sums differently."""


def save_records(records: list[Fields]) -> str:
    """Write records as JSON, from which they come back with the very same types."""
    return json.dumps(_saved(records))


def _saved(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_saved, value))
    if isinstance(value, dict):  # a map's keys need not be text
        return {"items": [[_saved(key), _saved(inner)] for key, inner in value.items()]}
    if isinstance(value, str | int | float | None):
        return value
    batch, sink = pa.record_batch({"value": [value]}), pa.BufferOutputStream()  # such as a date
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return {"arrow": sink.getvalue().to_pybytes().hex()}


def _restored(saved: Fields) -> Any:
    if "items" in saved:
        return dict(saved["items"])
    return pa.ipc.open_stream(bytes.fromhex(saved["arrow"])).read_all()["value"][0].as_py()


def run_again(name: str, code: Code, calls: list[str]) -> list[list[Result]]:
    """Give the results of each call, whose records were saved by `save_records`."""
    ran = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((code, calls)),
        capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if ran.returncode:
        *_, last = ["it was killed", *ran.stderr.decode(errors="replace").splitlines()]
        raise PretokError(f"The step {name} could not be run again for its check: {last}")
    return list(map(decode, pickle.loads(ran.stdout)))


def agrees(kept: Any, fresh: Any) -> bool:
    if type(kept) is type(fresh) is dict:
        return kept.keys() == fresh.keys() and all(agrees(kept[key], fresh[key]) for key in kept)
    if type(kept) is type(fresh) is list:
        return len(kept) == len(fresh) and all(map(agrees, kept, fresh))
    if type(kept) is type(fresh) is float:
        is_close = math.isclose(kept, fresh, rel_tol=_TOLERANCE)
        return is_close or (math.isnan(kept) and math.isnan(fresh))
    return bool(kept == fresh)


def _main() -> None:
    code, calls = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # the step may print
        try:
            records = (json.loads(each, object_hook=_restored) for each in calls)
            pickle.dump([call(code, each, goes_on=True) for each in records], results)
        except (CannotStart, StepFault) as error:
            sys.exit(error.args[-1].splitlines()[0])


if __name__ == "__main__":
    _main()
