"""Converts a real model to each 8-bit format and back, and prints its weight error, perplexity and an answer.

    python tools/perplexity.py [MODEL] [--tokens 4096]

MODEL is a folder, or a name on the Hugging Face Hub. Needs the `test` extra. The text is the part of the
language reference that ships with Python for `help()`, so figures compare only under one Python version.
"""

import argparse
import math
import platform
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import torch
import transformers
from safetensors.torch import load_file

import softcann

FORMATS = ("int8", "fp8", "mxfp8", "hifloat8")
TOPICS = ("objects", "execmodel", "exceptions", "truth", "comparisons", "calls")
WINDOW_TOKENS = 512
QUESTION = "What is the capital of France, and which river runs through it?"


def weight_error(original: Path, restored: Path, names: set[str]) -> float:
    """The relative RMS error over the named tensors together."""
    error = signal = 0.0
    for file in original.glob("*.safetensors"):
        before, after = load_file(file), load_file(restored / file.name)
        for name in names & before.keys():
            error += (before[name].double() - after[name].double()).square().sum().item()
            signal += before[name].double().square().sum().item()
    return math.sqrt(error / signal)


@torch.inference_mode()
def evaluate(folder: Path, tokens: int) -> tuple[float, str]:
    """Perplexity in float32 over windows that do not overlap, and the greedy answer to the question."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prose = "\n".join(topics[name] for name in TOPICS)
    text = tokenizer(prose, return_tensors="pt", truncation=True, max_length=tokens).input_ids[0]
    windows = text[: len(text) // WINDOW_TOKENS * WINDOW_TOKENS].view(-1, 1, WINDOW_TOKENS)
    losses = torch.stack([model(window, labels=window).loss for window in windows])
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    answer = model.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    return losses.mean().exp().item(), " ".join(tokenizer.decode(answer, skip_special_tokens=True).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=4096, help=f"at most, and at least {WINDOW_TOKENS}")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    original = Path(options.model)
    if not original.is_dir():
        wanted = ["*.json", "*.txt", "*.jinja", "*.model", "*.safetensors"]
        original = Path(huggingface_hub.snapshot_download(options.model, allow_patterns=wanted))

    print(f"Python {platform.python_version()}. {QUESTION}\n")
    print("| format | size | weight error | perplexity | answer |\n|---|---|---|---|---|")
    perplexity, answer = evaluate(original, options.tokens)
    size_bytes = softcann.check(original, "950").source_bytes
    print(f"| original | {size_bytes / 1e6:.0f} MB | | {perplexity:.2f} | {answer} |", flush=True)
    for format in FORMATS:
        with tempfile.TemporaryDirectory() as scratch:
            small = softcann.convert(original, Path(scratch, "small"), to=format)
            restored = softcann.convert(
                small.destination, Path(scratch, "restored"), to="bfloat16"
            ).destination
            changed = {name for name, tensor in small.tensors.items() if tensor.source != tensor.target}
            error = weight_error(original, restored, changed)
            perplexity, answer = evaluate(restored, options.tokens)
        size = f"{small.output_bytes / 1e6:.0f} MB"
        print(f"| `{format}` | {size} | {error:.2%} | {perplexity:.2f} | {answer} |", flush=True)


if __name__ == "__main__":
    main()
