"""Write a sealed build in the form that a trainer reads, without tokenizing again."""

from pretok_assets.publish.export.exporting import FORMATS, export
from pretok_assets.publish.export.folder import Export

__all__ = ["FORMATS", "Export", "export"]
