"""The PyTorch baselines, in true float32, with the same interface as `jax_runners`."""

from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import cases
from benchmarks.cases import Case
from benchmarks.torch_maskgan import TorchMaskGAN
from benchmarks.torch_pplm import TorchGPT2, TorchPPLM

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_TIMED_TOKENS = 5


def generate(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    """A token costs more as the text grows, so this times a few around the middle of the text."""
    model = TorchGPT2(folder, _DEVICE)
    weight = 0.1 * torch.randn(cases.HEAD_CLASSES, model.config.n_embd, device=_DEVICE)
    head = (weight, weight[:, 0], 2) if case.task == "sentiment" else None
    bags = [] if head else [256 + torch.arange(cases.BAG_TOKENS, device=_DEVICE)]
    settings = case.settings | {"length": 1 + _TIMED_TOKENS}
    text = torch.randint(
        256, (case.rows, cases.PROMPT_TOKENS + (case.length - settings["length"]) // 2), device=_DEVICE
    )
    tick()
    for token, _ in TorchPPLM(model, settings, bags, head, as_authors=case.runner == "torch-authors").tokens(text):
        token.cpu()
        tick()


def train(case: Case, scratch: Path, tick: Callable[[], None]) -> None:
    torch.backends.cudnn.allow_tf32 = False
    gan = TorchMaskGAN(cases.VOCAB, cases.WIDTH, cases.LAYERS, _DEVICE)
    adversarial = [gan.discriminator_step] * cases.DISCRIMINATOR_STEPS + [gan.generator_step]
    shape = (case.rows, cases.WINDOW)
    tick()
    while True:
        for step in [gan.likelihood_step] if case.task == "maskmle" else adversarial:
            step(torch.randint(cases.VOCAB, shape, device=_DEVICE), torch.rand(shape, device=_DEVICE) < 0.5)
        gan.generator.word_bias[0].item()
        tick()


def device_peak_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if _DEVICE == "cuda" else None
