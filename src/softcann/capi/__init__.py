"""The C library. `native` is its runtime, `bridge` is the Python that it calls, and `sdk` builds it."""
