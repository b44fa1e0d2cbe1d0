"""Estimate the memory that each row of an Arrow array will take in Python, without converting it.

Dictionaries, views and run-end encoding let many rows share one stored value, so the size of the
buffers is no guide.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pretok_assets.sources.faults import VALUE_BYTES

Ints = NDArray[np.int64]


def row_bytes(array: pa.Array) -> Ints:
    """Each row's string bytes, plus `VALUE_BYTES` for every value. The array must be valid."""
    kind = array.type
    if not len(array) or _is_plain(kind):
        return np.full(len(array), _plain_bytes(kind), np.int64)
    if isinstance(array, pa.ExtensionArray):
        return row_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        sizes = np.append(row_bytes(array.dictionary), VALUE_BYTES)
        return sizes[_ints(array.indices, for_null=-1)]
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = _ints(array.run_ends).searchsorted(rows, "right")
        return np.asarray(row_bytes(array.values[runs[0] : runs[-1] + 1])[runs - runs[0]])
    return VALUE_BYTES + _content_bytes(array)


def _content_bytes(array: pa.Array) -> Ints:
    kind = array.type
    if pa.types.is_struct(kind):
        return sum(map(row_bytes, array.flatten()), np.zeros(len(array), np.int64))
    if pa.types.is_union(kind):
        return np.full(len(array), array.nbytes // len(array), np.int64)
    if kind in (pa.string_view(), pa.binary_view()):  # a view is 16 bytes, the first 4 its length
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
        return views[::4] * _ints(array.is_valid())
    if not pa.types.is_nested(kind):
        return _ints(pc.binary_length(array))
    starts, stops = _item_ranges(array)
    if _is_plain(array.values.type):
        return (stops - starts) * _plain_bytes(array.values.type)
    first, last = starts.min(), stops.max()
    before = np.concatenate([[0], row_bytes(array.values[first:last]).cumsum()])
    return np.asarray(before[stops - first] - before[starts - first])


def _item_ranges(array: pa.Array) -> tuple[Ints, Ints]:
    """Where each row of a list or map starts and stops in its `values`."""
    if pa.types.is_fixed_size_list(array.type):
        ends = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    elif isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        starts = _ints(array.offsets)
        return starts, starts + _ints(array.sizes)
    else:
        ends = _ints(array.offsets)
    return ends[:-1], ends[1:]


def _is_plain(kind: pa.DataType) -> bool:
    """Whether every value of this type has the same size."""
    tests = pa.types.is_primitive, pa.types.is_decimal, pa.types.is_fixed_size_binary
    return pa.types.is_null(kind) or any(test(kind) for test in tests)


def _plain_bytes(kind: pa.DataType) -> int:
    return VALUE_BYTES + (int(kind.byte_width) if pa.types.is_fixed_size_binary(kind) else 0)


def _ints(array: pa.Array, for_null: int = 0) -> Ints:
    """Convert an array to NumPy without `to_numpy`, which would import pandas."""
    wide = array.cast(pa.int64())
    values = np.frombuffer(wide.buffers()[1], np.int64, len(wide), 8 * wide.offset)
    return np.where(_ints(array.is_valid()), values, for_null) if array.null_count else values
