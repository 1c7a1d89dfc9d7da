"""Whole models through torch_npu, beside PyTorch's CPU back end: `python -m benchmarks.models`.

It needs the clients' environment (`make test-clients`), and downloads the models. Both sides run in one
process, taking turns, and softcann's output is checked against the CPU's in float32 before it is timed.
"""

import argparse
import copy
import itertools
import os
import re
import statistics
import subprocess
import sys
import time

from . import machine
from .timing import wait_until_idle

UNATTACHED = dict(os.environ)
machine.level_the_field()

import softcann as sc  # noqa: E402

sc.attach("910B")

import torch  # noqa: E402
import torch_npu  # noqa: E402, F401
import transformers  # noqa: E402

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
BERT, RESNET = "google-bert/bert-base-uncased", "microsoft/resnet-50"
DTYPES = {"float32": 0.01, "bfloat16": 0.1, "float16": 0.03}  # and the relative difference allowed
PROMPT_TOKENS, DECODED_TOKENS = 256, 12

FIRST_TOKEN = f"""
import sys, torch, transformers
if sys.argv[1] == "npu":
    import torch_npu
else:
    sys.modules["torch_npu"] = None  # or transformers imports it
tokens = transformers.AutoTokenizer.from_pretrained({SMOL!r})("The capital of France is", return_tensors="pt")
model = transformers.AutoModelForCausalLM.from_pretrained({SMOL!r}).to(sys.argv[1])
print(model.generate(**tokens.to(sys.argv[1]), max_new_tokens=1, do_sample=False)[0, -1].item(), flush=True)
"""


def text(name, *shape):
    words = "It was a bright cold day, and the ferry had left the harbour an hour before anyone noticed. "
    ids = transformers.AutoTokenizer.from_pretrained(name)(words * 100, return_tensors="pt").input_ids
    return ids[0, : shape[0] * shape[1]].reshape(shape)


def forward(model, inputs, **options):
    """Each workload gives a function that returns an output, and the seconds of the part that counts."""

    def run():
        start = time.perf_counter()
        with torch.no_grad():
            return model(inputs, **options)[0].cpu(), time.perf_counter() - start

    return run


def prompt(model, ids):
    return forward(model, ids, logits_to_keep=1)


def decoding(model, ids):
    """The context keeps growing, so that every token meets new shapes, as it does in use."""
    with torch.no_grad():
        cache = model(ids[:, :64], logits_to_keep=1).past_key_values
    following = iter(ids[0, 64:])

    def run():
        start = time.perf_counter()
        with torch.no_grad():
            for token in itertools.islice(following, DECODED_TOKENS):
                logits = model(token.reshape(1, 1), past_key_values=cache).logits.cpu()
        return logits, (time.perf_counter() - start) / DECODED_TOKENS

    return run


def training(model, ids):
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-6)

    def run():
        start = time.perf_counter()
        loss = model(ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach().cpu(), time.perf_counter() - start

    return run


def cases():
    """Each a title, a dtype, the model's class and name, the workload, and a maker of its input."""
    causal, image = transformers.AutoModelForCausalLM, transformers.AutoModelForImageClassification
    for (title, name), dtype, workload in itertools.product(
        [("SmolLM2", SMOL), ("GPT-2", GPT2)], DTYPES, [prompt, decoding]
    ):
        yield (
            f"{title} {workload.__name__}",
            dtype,
            causal,
            name,
            workload,
            lambda name=name: text(name, 1, PROMPT_TOKENS),
        )
    yield "BERT, 4 x 128 tokens", "float32", transformers.AutoModel, BERT, forward, lambda: text(BERT, 4, 128)
    yield "ResNet-50, 4 images", "float32", image, RESNET, forward, lambda: torch.randn(4, 3, 224, 224)
    yield "SmolLM2 training step", "float32", causal, SMOL, training, lambda: text(SMOL, 2, 128)


def relative_error(got, expected):
    """Logits mean the same after a common shift, and GPT-2's lie far from 0, so the means are taken out."""
    spread = (expected - expected.mean()).norm() if expected.ndim else expected.abs()
    error = got - expected
    return (error - error.mean() if error.ndim else error).norm() / spread


def measure(dtype, loader, name, workload, make_input, rounds):
    """The best seconds on the CPU and on softcann."""
    torch.manual_seed(0)
    model, inputs = loader.from_pretrained(name, dtype=getattr(torch, dtype)), make_input()
    # The reference is in float32: two 16-bit results differ by the rounding errors of both.
    expected = workload(copy.deepcopy(model).float(), inputs)()[0].double()
    runs = workload(copy.deepcopy(model), inputs), workload(model.npu(), inputs.npu())
    theirs, ours = (relative_error(run()[0].double(), expected) for run in runs)
    if not ours <= DTYPES[dtype]:
        raise AssertionError(f"softcann is {ours:.3g} from float32's result, and PyTorch {theirs:.3g}")
    print(f"errors: PyTorch {theirs:.3g}, softcann {ours:.3g}", file=sys.stderr)
    seconds = [[], []]
    for _, side in itertools.product(range(rounds), (0, 1)):
        wait_until_idle()
        seconds[side].append(runs[side]()[1])
    return map(min, seconds)


def first_token(rounds):
    """The best seconds from a process's start to its first token, on the CPU and under `softcann run`."""
    script = [sys.executable, "-c", FIRST_TOKEN]
    commands = (
        [*script, "cpu"],
        [sys.executable, "-m", "softcann", "run", "--chip", "910B", "--", *script, "npu"],
    )
    settings = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, {}
    seconds, tokens = [[], []], set()
    for _, side in itertools.product(range(rounds), (0, 1)):
        start, environment = time.perf_counter(), UNATTACHED | settings[side] | {"HF_HUB_OFFLINE": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(commands[side], env=environment, **pipes) as process:
            tokens.add(int(process.stdout.readline()))
            seconds[side].append(time.perf_counter() - start)
    assert len(tokens) == 1, tokens
    return map(min, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=re.compile, default="", metavar="REGEX", help="only the matching cases")
    parser.add_argument("--rounds", type=int, choices=range(1, 15), default=3, metavar="N")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Workload | Dtype | PyTorch, ms | softcann, ms | Speed-up |\n|---|---|---|---|---|")
    ratios = []
    for title, dtype, *case in cases():
        if options.k.search(f"{title} {dtype}"):
            theirs, ours = measure(dtype, *case, options.rounds)
            ratios.append((dtype, theirs / ours))
            print(
                f"| {title} | {dtype} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} | {theirs / ours:.2f} |",
                flush=True,
            )
    for title, left_out in [("all", None), ("without float16", "float16")]:
        if chosen := [ratio for dtype, ratio in ratios if dtype != left_out]:
            print(f"{title}: geometric mean {statistics.geometric_mean(chosen):.2f}, least {min(chosen):.2f}")
    if options.k.search("first token"):
        print("first token: {:.1f} s on the CPU, {:.1f} s on softcann".format(*first_token(options.rounds)))


if __name__ == "__main__":
    main()
