"""Element functions and loops, written in Python and traced to LLVM IR."""
