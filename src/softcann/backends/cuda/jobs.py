"""Which jobs a GPU has kernels for: maps, and sums or other folds of 32-bit values along one axis."""

from softcann.backends.job import AnyJob, Job, SweepJob
from softcann.errors import AclnnError, Status
from softcann.kernels.expression import Constant, Input, renumber
from softcann.kernels.sweeps import FoldStep, WriteStep
from softcann.kernels.vector import U32
from softcann.views import Layout


def gpu_job(job: AnyJob) -> Job:
    """The job in the form that the GPU's kernels take. One that they cannot run is refused."""
    if isinstance(job, Job):
        return job
    if isinstance(job, SweepJob) and len(job.swept) == 1 and not job.positions and not any(job.indexed):
        match job.steps:
            case FoldStep() as fold, WriteStep(0, Input(result), is_per_line) if result == fold.result:
                is_total = is_per_line or job.layouts[0].shape[job.swept[0]] == 1
                if is_total and fold.identity == Constant(0, U32) and len(job.layouts) > 1:
                    return _reduction(job, fold)
    raise AclnnError(
        "there is no CUDA kernel for this call. Move its tensors to the CPU with to('cpu').",
        Status.ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
    )


def _reduction(job: SweepJob, fold: FoldStep) -> Job:
    """A sweep of one fold, as a job that reduces along its last axis."""
    order = sorted(range(len(job.layouts[0].shape)), key=job.swept.__contains__)

    def swept_last(layout: Layout) -> Layout:
        shape, strides = (tuple(each[axis] for axis in order) for each in (layout.shape, layout.stride_bits))
        return layout.restrided(shape, strides)

    output, *inputs = map(swept_last, job.layouts)
    expression = renumber(fold.expression, tuple(range(-1, len(inputs))))
    return Job(
        expression, output.restrided((*output.shape[:-1], 1), output.stride_bits), (*inputs,), fold.combine
    )
