"""The C library: `sdk` builds it, and `api` is what its functions run."""
