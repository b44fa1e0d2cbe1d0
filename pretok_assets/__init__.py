"""Turn raw text into a tokenized, shuffled and checked training dataset."""
