"""List the sources, and read a sample of their documents. Only this sees a record's fields."""
