"""Where a build keeps things: files, manifests, sorted runs and the dataset folder."""
