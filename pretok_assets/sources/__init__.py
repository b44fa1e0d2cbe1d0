"""Listing the files of a corpus, and reading documents from them."""

from pretok_assets.sources.fetching import fetched_ahead
from pretok_assets.sources.listing import list_sources
from pretok_assets.sources.model import Corpus, Listing, Piece, Problem, Record, Slice, SourceFile
from pretok_assets.sources.reading import (
    bad_file,
    count,
    read,
    read_unshaped,
    require_unchanged,
    slices,
)
from pretok_assets.sources.sampling import read_head, shape_head
from pretok_assets.sources.shaping import shaped

__all__ = [
    "Corpus",
    "Listing",
    "Piece",
    "Problem",
    "Record",
    "Slice",
    "SourceFile",
    "bad_file",
    "count",
    "fetched_ahead",
    "list_sources",
    "read",
    "read_head",
    "read_unshaped",
    "require_unchanged",
    "shape_head",
    "shaped",
    "slices",
]
