"""Seeing other libraries' arrays as views, without copying them and without importing those libraries."""

from softcann.interop.readers import READERS, bytes_of, view_of

__all__ = ["READERS", "bytes_of", "view_of"]
