"""Checks of training: a few steps on one batch, with each form of optimiser and of mixed precision."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import torch
import transformers

from tools.models.comparing import (
    FLOAT32_BOUND,
    ChipArithmetic,
    Measure,
    against_noise,
    moved,
    nudged,
    without_hf32,
)
from tools.models.sources import Source, Tiny

STEPS = 3
MAX_GRADIENT_NORM = 0.5  # below the first gradient's norm in each model, so that clipping acts
LOSS_SCALE = 256.0  # GradScaler's default overflows at first, and would skip the steps being compared


def adamw(parameters, rate: float, **options) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr=rate, weight_decay=0.1, **options)


def sgd(parameters, rate: float) -> torch.optim.Optimizer:
    """SGD at 100 times the rate, since its clipped steps are far shorter than AdamW's."""
    return torch.optim.SGD(parameters, lr=100 * rate, momentum=0.9, weight_decay=1e-3)


class Form(NamedTuple):
    """A way to train. Its options choose an implementation of the optimiser."""

    optimiser: Callable[..., torch.optim.Optimizer]
    options: tuple[tuple[str, bool], ...] = ()
    autocast: torch.dtype | None = None


FORMS = {
    "AdamW": Form(adamw),
    "AdamW, fused": Form(adamw, (("fused", True),)),
    "AdamW, no Foreach": Form(adamw, (("foreach", False),)),
    "SGD": Form(sgd),
    "AdamW, bfloat16 autocast": Form(adamw, autocast=torch.bfloat16),
    "AdamW, float16 autocast, GradScaler": Form(adamw, autocast=torch.float16),
}


class Perceptron(torch.nn.Sequential):
    def __init__(self) -> None:
        super().__init__(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.cross_entropy(super().forward(features), labels)}


class Task(NamedTuple):
    """A model, a labelled batch and a learning rate."""

    name: str
    model: torch.nn.Module
    batch: dict[str, torch.Tensor]
    rate: float


def _task(source: Source, kind: str) -> Task:
    torch.manual_seed(0)
    labels = {"labels": torch.arange(8)}
    if kind == "mlp":
        return Task("MLP", Perceptron(), {"features": torch.randn(8, 64)} | labels, Tiny.rate)
    if kind == "resnet":
        model = transformers.ResNetForImageClassification(source.resnet_config())
        images = torch.randn(8, 3, source.image_side, source.image_side)
        return Task("ResNet", model, {"pixel_values": images} | labels, source.rate)
    text = source.text(kind, 1)
    return Task(source.name(kind), source.model(kind), text | {"labels": text["input_ids"]}, source.rate)


def losses(task: Task, form: Form, device: str) -> torch.Tensor:
    """The loss of a copy of the model before each step, and after the last."""
    model, batch = copy.deepcopy(task.model).to(device).train(), moved(task.batch, device)
    optimiser = form.optimiser(model.parameters(), task.rate, **dict(form.options))
    scaler = torch.amp.GradScaler(device, init_scale=LOSS_SCALE, enabled=form.autocast is torch.float16)
    found = []
    while True:
        with torch.autocast(device, form.autocast) if form.autocast else nullcontext():
            loss = model(**batch)["loss"]
        found.append(loss.item())
        if len(found) > STEPS:
            return torch.tensor(found, dtype=torch.float64)
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()


def _gap(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference in loss, as a share of the first loss."""
    return float((actual - expected).abs().max() / expected[0])


def training(source: Source, kind: str) -> Iterator[Measure]:
    """Losses are held to their format's precision or, if the model magnifies rounding, to the CPU's noise."""
    task = _task(source, kind)

    @cache
    def on_cpu(form: Form, *, is_nudged: bool = False) -> torch.Tensor:
        return losses(task._replace(model=nudged(task.model)) if is_nudged else task, form, "cpu")

    for title, form in FORMS.items():
        # Most CPUs are very slow at 16-bit convolutions, so the ResNet's reference stays in float32.
        reference = Form(form.optimiser, autocast=None if kind == "resnet" else form.autocast)
        expected = on_cpu(reference)
        with without_hf32():
            actual = losses(task, form, "npu")
        what, gap = f"{task.name}: losses, {title}", _gap(actual, expected)
        bound = 2 * torch.finfo(form.autocast).eps if form.autocast else FLOAT32_BOUND
        measure = Measure(what, gap, bound, " ".join(f"{loss:.5f}" for loss in actual))
        if not measure.holds:
            noise = _gap(on_cpu(reference, is_nudged=True), expected)
            measure = against_noise(what, gap, noise, f"{measure.note}; nudged weights")
        assert expected[-1] < (1 - 2 * measure.bound) * expected[0], "a model that learnt nothing would pass"
        yield measure
    if kind == "resnet":
        expected = on_cpu(Form(sgd))
        with ChipArithmetic(has_hf32=True):
            noise = _gap(losses(task, Form(sgd), "cpu"), expected)
        gap = _gap(losses(task, Form(sgd), "npu"), expected)
        yield against_noise(f"{task.name}: losses, SGD, HF32", gap, noise, "HF32")
