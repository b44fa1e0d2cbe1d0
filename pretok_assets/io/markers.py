"""The files that mark a folder as pretok's output, which a source therefore never reads."""

STORE_MARKER = ".pretok-store"
EXPORT_RECORD = "pretok-export.json"
