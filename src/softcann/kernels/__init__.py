"""Element functions and loops, written in Python and traced to LLVM IR.

To *trace* a function is to call it on `Vector`s, whose operators append instructions in place of computing.
A *code* is an element's bit pattern, held in an unsigned lane; a *value* is the number that it stands for.
A *packed* dtype has several elements in a byte. A kernel's *words* are its run-time arguments: an array of
64-bit lengths, strides and offsets.
"""
