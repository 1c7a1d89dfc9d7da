"""The argument checks that operators share. Each refuses with ACLNN_ERR_PARAM_INVALID."""

from softcann.chips import Support
from softcann.dtypes import DType, listed
from softcann.errors import AclnnError
from softcann.l0 import Executor, Value
from softcann.l0.routing import MAXIMUM_CHIP_RANK


def dtype_in(support: Support, name: str, dtype: DType, executor: Executor) -> None:
    accepted = support.on(executor.plan.chip)
    if dtype not in accepted:
        raise AclnnError(
            f"{name} is {dtype}; expected one of {listed(accepted)}. Use or cast to one of those."
        )


def same_dtype(self: Value, out: Value) -> None:
    if self.dtype is not out.dtype:
        raise AclnnError(f"self is {self.dtype}, but out is {out.dtype}. Give out the dtype of self.")


def same_shape(self: Value, out: Value) -> None:
    if self.shape != out.shape:
        raise AclnnError(
            f"self has shape {list(self.shape)}, but out has {list(out.shape)}. Make them equal."
        )


def rank(executor: Executor, *tensors: Value) -> None:
    highest = max(len(tensor.shape) for tensor in tensors)
    if executor.plan.chip.is_real and highest > MAXIMUM_CHIP_RANK:
        raise AclnnError(f"a tensor has rank {highest}; the limit is {MAXIMUM_CHIP_RANK}. Merge some dims.")


def ordinary_format(executor: Executor, *tensors: Value) -> None:
    for tensor in tensors:
        if executor.plan.chip.is_real and tensor.format.is_private:
            raise AclnnError(
                f"a tensor has the private format {tensor.format.name}. Use an ordinary one, such as ND."
            )
