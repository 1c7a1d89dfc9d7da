"""Running a program on the C library, and summarising what it did."""

from softcann.launcher.attachment import attach

__all__ = ["attach"]
