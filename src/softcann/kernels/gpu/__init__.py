"""The GPU's loops, around the same element functions as the processor's."""
