"""The five operators, a chip's refusal, and a large cast on the tuned path."""

import time

import ml_dtypes
import numpy as np

import softcann as sc
from softcann import aclnn

x = np.array([[0.3, -1.5, 17.0], [448.0, 465.0, 1e-6]], np.float32)
print("x:", x.tolist())
for name in ("hifloat8", "float8_e4m3fn", "float4_e2m1"):
    y = sc.cast(x, name)
    print(f"Cast to {name}: {y.tolist()}, bytes {y.tobytes().hex(' ')}")
print("Ceil:", sc.ceil(x).tolist())
print("Expand:", sc.expand(x[:, :1].copy(), (2, 2)).tolist())
sc.ceil_(x[0])
sc.zero_(x[:, 1])
print("InplaceCeil of row 0, then InplaceZero of column 1:", x.tolist())

print("\nIn CANN's two phases, on a 950:")
with sc.use_chip("950"):
    out = sc.empty((3, 2), "hifloat8")
    size, executor = aclnn.aclnnCastGetWorkspaceSize(x.T, sc.hifloat8, out)
    print(executor)
    aclnn.aclnnCast(None, size, executor, None)

print("\nThe same call on a 910B:")
with sc.use_chip("910B"):
    try:
        sc.cast(x, "hifloat8")
    except sc.AclnnError as error:
        print(error)


def milliseconds(call):
    call()
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


large = np.random.default_rng(0).standard_normal(2**24, np.float32)
ours, theirs = (np.empty(large.shape, ml_dtypes.float8_e4m3fn) for _ in range(2))
our_time = milliseconds(lambda: sc.cast(large, "float8_e4m3fn", out=ours))
their_time = milliseconds(lambda: np.copyto(theirs, large, casting="unsafe"))
print(f"\n16M float32 to float8_e4m3fn: {our_time:.1f} ms; ml_dtypes takes {their_time:.1f} ms")
print("Same bytes:", ours.tobytes() == theirs.tobytes())
