"""Plain sampling by transformers' `generate` and by CTranslate2, and training by PEFT, as in `jax_runners`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import cases
from benchmarks.cases import Case

_TOP_K = 10


def convert(folder: Path, converted: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(folder)).convert(str(converted))


def generate(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    (_ctranslate2 if case.runner == "ctranslate2" else _transformers)(case, folder, tick)


def _ctranslate2(case: Case, converted: Path, tick: Callable[[], None]) -> None:
    import ctranslate2

    def on_token(step: Any) -> bool:
        if step.batch_id == 0:
            tick()
        return False

    generator = ctranslate2.Generator(str(converted), device="auto", compute_type="float32")
    lengths = {"min_length": case.length, "max_length": case.length, "include_prompt_in_result": False}
    tick()
    generator.generate_batch(
        [["a"] * cases.PROMPT_TOKENS] * case.rows, sampling_topk=_TOP_K, callback=on_token, **lengths
    )


def _transformers(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    def on_token(_: Any, scores: Any) -> Any:
        scores[0, 0].item()
        tick()
        return scores

    model = AutoModelForCausalLM.from_pretrained(folder).to("cuda" if torch.cuda.is_available() else "cpu")
    prompts = torch.ones((case.rows, cases.PROMPT_TOKENS), dtype=torch.long, device=model.device)
    lengths = {"min_new_tokens": case.length, "max_new_tokens": case.length}
    tick()
    model.generate(prompts, do_sample=True, top_k=_TOP_K, logits_processor=[on_token], **lengths)


def finetune(case: Case, folder: Path, tick: Callable[[], None]) -> None:
    """The same adapter, loss, clipping and optimiser as ours, without dropout."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    config = peft.LoraConfig(r=cases.RANK, target_modules="all-linear", fan_in_fan_out=True)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).eval()
    model = model.to("cuda" if torch.cuda.is_available() else "cpu")
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, 1e-3)
    tokens = torch.ones((case.rows, cases.TRAINED_TOKENS), dtype=torch.long, device=model.device)
    tick()
    while True:
        loss = torch.nn.functional.cross_entropy(model(tokens, use_cache=False).logits.flatten(0, 1), tokens.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        tick()


def device_peak_bytes() -> None:
    return None
