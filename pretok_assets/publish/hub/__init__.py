"""Publish a sealed dataset folder to the Hugging Face Hub."""

from pretok_assets.publish.hub.publishing import publish, require_publishable

__all__ = ["publish", "require_publishable"]
