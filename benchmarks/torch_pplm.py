"""PPLM in eager PyTorch: as its authors ran it, and batched. Both meet the traces in the tests."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.models.folder import read_config

Past = list[Tensor]
"""For each layer, [2, rows, heads, positions, head_width]."""

_TINY = 1e-15


class TorchGPT2:
    def __init__(self, folder: Path, device: str) -> None:
        self.config = GPT2Config.of(read_config(folder))
        tensors = load_file(folder / "model.safetensors")
        self.weights = {
            name.removeprefix("transformer."): tensor.to(device, copy=True) for name, tensor in tensors.items()
        }
        self.embedding = self.weights["wte.weight"]

    def __call__(self, inputs: Tensor, past: Past | None = None) -> tuple[Tensor, Past]:
        """From embeddings [rows, positions, width] to hidden states and the longer past."""
        rows, positions, width = inputs.shape
        start = 0 if past is None else past[0].shape[3]
        stream = inputs + self.weights["wpe.weight"][start : start + positions]
        present = []
        for layer in range(self.config.n_layer):
            projected = self._linear(f"h.{layer}.attn.c_attn", self._norm(f"h.{layer}.ln_1", stream))
            parts = projected.view(rows, positions, 3, self.config.n_head, -1).permute(2, 0, 3, 1, 4)
            present.append(parts[1:] if past is None else torch.cat([past[layer], parts[1:]], dim=3))
            keys, values = present[-1]
            mixed = functional.scaled_dot_product_attention(parts[0], keys, values, is_causal=past is None)
            stream = stream + self._linear(
                f"h.{layer}.attn.c_proj", mixed.transpose(1, 2).reshape(rows, positions, width)
            )
            inner = self._linear(f"h.{layer}.mlp.c_fc", self._norm(f"h.{layer}.ln_2", stream))
            stream = stream + self._linear(f"h.{layer}.mlp.c_proj", functional.gelu(inner, approximate="tanh"))
        return self._norm("ln_f", stream), present

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.embedding)

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"])

    def _norm(self, name: str, stream: Tensor) -> Tensor:
        scale = self.weights[f"{name}.weight"]
        bias = self.weights[f"{name}.bias"]
        return functional.layer_norm(stream, scale.shape, scale, bias, self.config.layer_norm_epsilon)


@dataclasses.dataclass
class TorchPPLM:
    """With `as_authors`, it re-reads the whole text for each token, and ΔH spans the whole past under a mask.

    Otherwise it keeps a clean cache, and ΔH covers just the window. `head` is a weight, a bias and a class.
    """

    model: TorchGPT2
    settings: Mapping[str, Any]
    bags: list[Tensor]
    head: tuple[Tensor, Tensor, int] | None
    as_authors: bool

    def tokens(self, text: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Continues `text` [rows, positions] without end, yielding each token and its losses."""
        model = self.model
        settings = self.settings
        hidden, past = model(model.embedding[text[:, :-1]])
        clean = past
        earlier = hidden.sum(dim=1)
        largest = torch.zeros(len(past), len(text), device=text.device)
        for index in range(settings["length"]):
            last = model.embedding[text[:, -1:]]
            hidden, clean = model(model.embedding[text]) if self.as_authors else model(last, clean)
            clean_probs = model.logits(hidden)[:, -1].softmax(dim=-1)
            steering = settings["steered_tokens"] is None or index < settings["steered_tokens"]
            past, losses, largest = self._perturbed(
                past, last, clean, clean_probs, earlier, largest, settings["step_size"] * steering
            )
            steered, past = model(last, past)
            probs = model.logits(steered[:, 0]).softmax(dim=-1)
            fused = (probs ** settings["fusion"] * clean_probs ** (1 - settings["fusion"])) ** (
                1 / settings["temperature"]
            )
            weights, candidates = fused.topk(1 if settings["greedy"] else settings["top_k"])
            token = candidates.gather(1, torch.multinomial(weights, 1))
            text = torch.cat([text, token], dim=1)
            earlier = earlier + hidden[:, -1]
            yield token[:, 0], losses

    def _perturbed(
        self, past: Past, last: Tensor, clean: Past, clean_probs: Tensor, earlier: Tensor, largest: Tensor, step: float
    ) -> tuple[Past, Tensor, Tensor]:
        settings = self.settings
        positions = past[0].shape[3]
        window = min(settings["window"] or positions, positions)
        span = positions if self.as_authors else window
        mask = torch.arange(1, span + 1, device=last.device)[:, None] / window
        mask = (mask <= 1) * (mask if settings["decay"] and window < positions else 1.0)
        deltas = [torch.zeros_like(layer[:, :, :, :span]) for layer in past]
        losses = []

        def shifted() -> Past:
            if span == positions:
                return list(torch._foreach_add(past, deltas))
            return [
                torch.cat([layer[..., :span, :] + delta, layer[..., span:, :]], dim=3)
                for layer, delta in zip(past, deltas, strict=True)
            ]

        for _ in range(settings["iterations"]):
            deltas = [delta.requires_grad_() for delta in deltas]
            loss = self._loss(self.model(last, shifted())[0][:, 0], clean, clean_probs, earlier)
            gradients = list(torch.autograd.grad(loss.sum(), deltas))
            if self.as_authors or settings["decay"]:
                gradients = [gradient * mask for gradient in gradients]
            norms = (
                torch.stack([torch.linalg.vector_norm(gradient, dim=(0, 2, 3, 4)) for gradient in gradients]) + _TINY
            )
            largest = norms if self.head else torch.maximum(largest, norms)
            rates = (-step / largest ** settings["norm_exponent"])[:, None, :, None, None, None]
            deltas = [
                delta.detach().addcmul_(gradient, rate)
                for delta, gradient, rate in zip(deltas, gradients, rates, strict=True)
            ]
            losses.append(loss.detach())
        return shifted(), torch.stack(losses, dim=1), largest

    def _loss(self, hidden: Tensor, clean: Past, clean_probs: Tensor, earlier: Tensor) -> Tensor:
        probs = self.model.logits(hidden).softmax(dim=-1)
        steered, unsteered = (each + _TINY * (each <= _TINY) for each in (probs, clean_probs))
        loss = self.settings["kl_scale"] * (steered * (steered / unsteered).log()).sum(dim=-1)
        for bag in self.bags:
            loss = loss - probs[:, bag].sum(dim=-1).log()
        if self.head:
            weight, bias, target = self.head
            total = earlier + hidden.detach()
            expected = (probs @ self.model.embedding)[:, None]
            for _ in range(self.settings["horizon"]):
                future, clean = self.model(expected, clean)
                total = total + future[:, 0]
            loss = loss - functional.linear(total / clean[0].shape[3], weight, bias).log_softmax(dim=-1)[:, target]
        return loss
