"""What the C functions do. Each has a Python function here, which raises where C returns an error."""

from softcann.capi.api import events, process, transfers  # noqa: F401 (importing them exports them)
from softcann.capi.api.attachment import attach

__all__ = ["attach"]
