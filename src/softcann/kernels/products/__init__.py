"""Matrix products: `dots` and `strips` for a few rows, `blocks` for many, and `packing`, which feeds them.

A product is `left[rows, depth] @ right[depth, columns]`. The multiplier takes *words*: 32-bit lanes, each of
one float32 or of two 16-bit neighbours in depth. *Totals* are sums that are not yet rounded to the output.
To *pack* is to copy an operand into words, in the order that they are read.
"""
