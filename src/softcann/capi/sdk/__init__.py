"""Building the library, in a tree shaped like a CANN install."""

from softcann.capi.sdk.tree import build_sdk

__all__ = ["build_sdk"]
