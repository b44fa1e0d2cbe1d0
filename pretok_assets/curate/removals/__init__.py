"""`remove`: take the documents with some ids, and all copies of their texts, out of every split."""
