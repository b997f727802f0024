"""Trains a small tokenizer of each kind, and saves it as transformers does: python -m THIS FOLDER"""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

TEXT = ["The lake was a star, and the stars were lakes.", "A quick brown fox jumps over 12 lazy dogs!"] * 9
MARKERS = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|user|>"]
KINDS = {
    # The model's type, the class that its files name, whether it is SentencePiece, and whether it adds a start token.
    "gpt2": ("gpt2", "GPT2Tokenizer", False, False),
    "gpt2 with its own kind": ("gpt2", None, True, False),
    "llama": ("llama", "LlamaTokenizer", True, True),
    "llama without a start": ("llama", "LlamaTokenizer", True, False),
    "llama with a start in its config alone": ("llama", "LlamaTokenizer", True, None),
    "llama 3": ("llama", None, False, True),
    "qwen3": ("qwen3", "Qwen2Tokenizer", False, False),
    "gemma3": ("gemma3_text", "GemmaTokenizer", True, True),
    "phi3": ("phi3", "LlamaTokenizer", True, False),
    "gpt_neox": ("gpt_neox", "GPTNeoXTokenizer", False, False),
}


def trained(is_sentencepiece):
    if is_sentencepiece:
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(left=1)]
        tokenizer.decoder, alphabet = decoders.Sequence(steps), []
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.train_from_iterator(
        TEXT, trainers.BpeTrainer(special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False)
    )
    stored = json.loads(tokenizer.to_str())
    vocabulary = stored["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256 * is_sentencepiece)}
    return Tokenizer.from_str(json.dumps(stored))


def save_all(root):
    for name, (model_type, class_name, is_sentencepiece, adds_start) in KINDS.items():
        backend = trained(is_sentencepiece)
        backend.post_processor = processors.TemplateProcessing(
            "<s> " * bool(adds_start) + "$A", special_tokens=[("<s>", 1)]
        )
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
        )
        tokenizer.add_tokens(["<new>"])
        tokenizer.save_pretrained(root / name)
        (root / name / "config.json").write_text(json.dumps({"model_type": model_type}))
        path = root / name / "tokenizer_config.json"
        named = {"tokenizer_class": class_name, "add_bos_token": adds_start is not False} if class_name else {}
        path.write_text(json.dumps(json.loads(path.read_text()) | named))


if __name__ == "__main__":
    save_all(Path(sys.argv[1]))
