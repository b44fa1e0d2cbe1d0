"""Check the ids, and how well the tokenizer suits the text."""
