"""How large the parts of a build are. Tests shrink them to reach the out-of-core paths."""

from dataclasses import dataclass, field

MB = 1_000_000


@dataclass(frozen=True)
class Geometry:
    """Constants of the format: changing one changes which rows a recipe gives."""

    bucket_tokens: int = 2**25
    bucket_spans: int = 2**18
    min_bucket_rows: int = 1000
    window_documents: int = 1024
    row_group_tokens: int = 2**22
    page_tokens: int = 2**15
    pages_per_read: int = 32
    dictionary_tokens: int = 2**20
    """In a file with fewer tokens, a dictionary of all ids would take more room than it saves."""

    def buckets(self, tokens: int, documents: int, row_length: int, shards: int) -> int:
        """Enough buckets that each fits in memory, and one per shard if each has many rows."""
        rows = tokens // row_length
        by_tokens = -(-tokens // self.bucket_tokens)
        by_spans = -(-(rows + documents) // self.bucket_spans)
        return max(1, by_tokens, by_spans, min(shards, rows // self.min_bucket_rows))


@dataclass(frozen=True)
class Sizes:
    """Apart from `geometry`, these trade memory for speed. They cannot change a row, except
    through a rounded percentile or a step that compares the records of a batch."""

    geometry: Geometry = field(default_factory=Geometry)
    small_file_bytes: int = 2 * MB
    group_bytes: int = 32 * MB
    group_files: int = 4096
    slice_bytes: int = 60 * MB
    block_bytes: int = 64 * MB
    block_documents: int = 2**17
    batch_bytes: int = 1 * MB
    batch_documents: int = 2**13
    batch_tokens: int = 2**20
    segment_bytes: int = 2**18
    min_read_bytes: int = 2**18
    range_documents: int = 2**20
    range_tasks: int = 64
    """An exchange of documents has this many tasks, unless one would get over `range_documents`."""
    page_bytes: int = 2**20
    sent_list_bytes: int = 2**11
    """A list that compresses to more than this goes to a task through a scratch file."""
    min_check_part_bytes: int = 10 * MB
    check_part_bytes: int = 500 * MB
    check_part_files: int = 1000
    """A part's size limit is a table kind's total over `range_tasks`, held within these bounds."""
