"""What the stages compute: hashing, buckets, packing and columns."""
