"""Building the SDK tree: a folder of headers and libraries that is shaped like a CANN install."""

from softcann.capi.sdk.tree import build_sdk

__all__ = ["build_sdk"]
