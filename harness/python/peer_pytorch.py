"""PyTorch: each operator's timed form from the catalog, on the shared memory."""

import torch
from operators import family_of
from support.job import Job, Slot, Variants
from support.timing import Tensors

VERSION = str(torch.__version__)

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}

torch.set_grad_enabled(False)


def prepare(job: Job) -> Variants:
    def view(slot: Slot) -> torch.Tensor:
        dtype, count = DTYPES[slot.element], torch.Size(slot.dims).numel()
        flat = torch.frombuffer(
            job.memory, dtype=dtype, count=count, offset=slot.offset
        )
        return flat.as_strided(slot.dims, slot.strides)

    torch.set_num_threads(job.threads)
    tensors = Tensors(job, list(map(view, job.inputs)), list(map(view, job.outputs)))
    return family_of(job).timed(job, tensors)
