"""What every operator must give, in exact arithmetic. It imports nothing from softcann.

Elements travel as *codes*: one unsigned integer holding each element's bits, or a (real, imag) record of two.
"""

from reference.conversion import cast
from reference.integral import ROUNDINGS, to_integral

__all__ = ["ROUNDINGS", "cast", "to_integral"]
