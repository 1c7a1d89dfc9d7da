"""Checks of inference: printing, outputs and generation."""

import copy
from collections.abc import Iterator

import torch

from tools.architectures.tiny import logits
from tools.models.comparing import (
    FLOAT32_BOUND,
    ChipArithmetic,
    Measure,
    against_noise,
    moved,
    relative_error,
    without_hf32,
)
from tools.models.sources import Source, inputs_for

NEW_TOKENS = 16
# A language model finds ordinary prose about this surprising, its own samples less so, and random tokens
# thousands of times more.
FLUENT_PERPLEXITY = 20
# Each is an attention implementation and a number of sentences.
_GENERATIONS = {
    "sdpa": ("sdpa", 1),
    "eager": ("eager", 1),
    "sdpa, padded batch": ("sdpa", 2),
    "eager, padded batch": ("eager", 2),
}


def printing() -> Iterator[Measure]:
    tensors = [torch.tensor([0.5, -2e-6, torch.inf, torch.nan]), torch.arange(2000), torch.eye(2)]
    wrong = sum(repr(x.npu()).replace(", device='npu:0'", "").split() != repr(x).split() for x in tensors)
    yield Measure("tensors that print otherwise than on the CPU", wrong, 0)


def outputs(source: Source, model_type: str) -> Iterator[Measure]:
    """Compare logits with torch_npu's defaults, and then with the same Gelu on both sides and no HF32."""
    model, name = source.model(model_type), source.name(model_type)
    inputs = inputs_for(source, model)
    expected = logits(model, inputs)
    with ChipArithmetic():
        with_gelu = logits(model, inputs)
    with ChipArithmetic(has_hf32=True):
        noise = relative_error(logits(model, inputs), expected)
    model, inputs = model.npu(), moved(inputs, "npu")
    error = relative_error(logits(model, inputs), expected)
    yield against_noise(f"{name}: logits", error, noise, "the chip's Gelu and HF32")
    with without_hf32():
        error = relative_error(logits(model, inputs), with_gelu)
    yield Measure(f"{name}: logits, same Gelu and no HF32", error, FLOAT32_BOUND)


def _generate(model, prompt: dict[str, torch.Tensor], **options) -> tuple[torch.Tensor, torch.Tensor]:
    """The whole sequences, and the logits from which each new token was chosen."""
    result = model.generate(
        **moved(prompt, model.device),
        **{"do_sample": False, "max_new_tokens": NEW_TOKENS} | options,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences.cpu(), torch.stack(result.logits, 1).cpu()


def _logits_along(model, prompt: dict[str, torch.Tensor], sequences: torch.Tensor) -> torch.Tensor:
    """The logits of a model that is made to generate `sequences`."""
    return _generate(
        model,
        prompt,
        max_new_tokens=sequences.shape[1] - prompt["input_ids"].shape[1],
        prefix_allowed_tokens_fn=lambda row, so_far: [int(sequences[row, len(so_far)])],
    )[1]


def greedy(source: Source, dtype: torch.dtype) -> Iterator[Measure]:
    """Compare greedy generation with the CPU's. In float16 near ties may flip, so only logits count."""
    model = source.model("llama")
    narrow = copy.deepcopy(model).to(dtype)
    on_device = copy.deepcopy(narrow).npu()
    for form, (attention, count) in _GENERATIONS.items():
        for each in (model, narrow, on_device):
            each.set_attn_implementation(attention)
        prompt, what = source.text("llama", count), f"{source.name('llama')}: greedy, {form}"
        sequences, actual = _generate(on_device, prompt)
        expected = _logits_along(model, prompt, sequences)
        error = relative_error(actual, expected)
        wrong = int((expected.argmax(-1) != sequences[:, -NEW_TOKENS:]).sum())
        if dtype is torch.float32:
            yield Measure(f"{what}: other tokens", wrong, 0, f"of {count * NEW_TOKENS}")
            yield Measure(f"{what}: logits", error, FLOAT32_BOUND)
        else:
            noise = relative_error(_logits_along(narrow, prompt, sequences), expected)
            yield against_noise(f"{what}: logits", error, noise, f"{wrong} other tokens; float16")


def sampling(source: Source) -> Iterator[Measure]:
    model, prompt = source.model("llama"), source.text("llama", 1)
    narrow, what = copy.deepcopy(model).bfloat16(), f"{source.name('llama')}: sampled in bfloat16"
    torch.manual_seed(0)
    options = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1}
    count = 2 * NEW_TOKENS
    sequences, actual = _generate(
        copy.deepcopy(narrow).npu(), prompt, do_sample=True, max_new_tokens=count, **options
    )
    expected = _logits_along(model, prompt, sequences)
    noise = relative_error(_logits_along(narrow, prompt, sequences), expected)
    yield against_noise(f"{what}: logits", relative_error(actual, expected), noise, "bfloat16")
    if source.has_language:
        perplexity = torch.nn.functional.cross_entropy(expected[0], sequences[0, -count:]).exp()
        text = source.tokenizer("llama").decode(sequences[0])
        yield Measure(f"{what}: perplexity on the CPU", float(perplexity), FLUENT_PERPLEXITY, repr(text))


def float16_outputs(source: Source, model_type: str) -> Iterator[Measure]:
    model = source.model(model_type)
    inputs = inputs_for(source, model)
    is_read = inputs["attention_mask"].bool()  # a position that sees only padding has no meaning
    expected = logits(model, inputs)[is_read]
    with ChipArithmetic():
        noise = relative_error(logits(model.half(), inputs)[is_read], expected)
    error = relative_error(logits(model.npu(), moved(inputs, "npu")).cpu()[is_read], expected)
    what = f"{source.name(model_type)}: logits in float16"
    yield against_noise(what, error, noise, "float16 and the chip's Gelu")


def bfloat16_refusal(source: Source, model_type: str) -> Iterator[Measure]:
    model = source.model(model_type)
    inputs, reason = inputs_for(source, model), ""
    try:
        logits(model.bfloat16().npu(), moved(inputs, "npu"))
    except RuntimeError as error:
        reason = next((line for line in str(error).splitlines() if "bfloat16" in line), "")
    yield Measure(f"{source.name(model_type)}: bfloat16 is not refused", int(not reason), 0, reason)
