"""Casting .npy and raw files of any size, in constant memory."""

from softcann.files.casting import CastFile, cast_file
from softcann.files.stored import FileError

__all__ = ["CastFile", "FileError", "cast_file"]
