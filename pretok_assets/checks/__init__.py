"""Each stage's checks. They may not import the kernels, so a bug there cannot hide itself here."""
