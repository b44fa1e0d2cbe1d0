"""The filter `decontaminate`."""
