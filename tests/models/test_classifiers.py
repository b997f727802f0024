"""Other people's classifiers, as they are really saved."""

import pytest

import jaxctrl
from jaxctrl.models.classifier import Classifier
from tests import helpers

TEXTS = ["a", "a much longer text than the first", "b c"]


def saved(folder, tokenizer, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": helpers.VOCAB, "n_embd": 8, "n_layer": 1, "n_head": 1, "initializer_range": 1.0}
    model = transformers.GPT2ForSequenceClassification(transformers.GPT2Config(**sizes, **config)).eval()
    model.save_pretrained(folder)
    if tokenizer is not None:
        own = jaxctrl.load_model(helpers.save_model(folder / "tokenizer")).tokenizer
        type(own).from_pretrained(folder / "tokenizer", **tokenizer).save_pretrained(folder)
        with torch.no_grad():
            return torch.cat([model(torch.tensor([own.encode(text)])).logits for text in TEXTS])


@pytest.mark.parametrize("config", [{"pad_token_id": helpers.END}, {}], ids=["padding in both", "only its tokenizer's"])
def test_a_text_scores_as_it_does_alone_however_the_tokenizer_pads(tmp_path, config):
    alone = saved(tmp_path, {"padding_side": "left", "pad_token": "<|endoftext|>"}, **config).softmax(-1)[:, 1]
    verdicts = Classifier(str(tmp_path))(TEXTS, "label_1", lambda _: None)
    assert [verdict.probability for verdict in verdicts] == pytest.approx(alone.tolist(), abs=1e-4)


def test_a_regression_is_a_score_and_judges_only_with_a_threshold(tmp_path):
    scores = saved(tmp_path, {}, num_labels=1, problem_type="regression")[:, 0].tolist()
    path = helpers.save_json_lines(tmp_path / "samples.jsonl", [{"text": text} for text in TEXTS])
    with pytest.raises(jaxctrl.JaxctrlError, match="above which one a text passes"):
        jaxctrl.evaluate(path, judge=f"{tmp_path}:label_0", perplexity_model="none")
    judge = f"{tmp_path}:label_0>{min(scores) + 0.01}"
    samples = jaxctrl.evaluate(path, judge=judge, perplexity_model="none").samples
    assert [sample.judge_score for sample in samples] == pytest.approx(scores, abs=1e-4)
    assert [sample.passed for sample in samples] == [score > min(scores) for score in scores]


def test_a_classifier_without_a_tokenizer_is_refused(tmp_path):
    saved(tmp_path, None)
    with pytest.raises(jaxctrl.JaxctrlError, match="has no tokenizer"):
        Classifier(str(tmp_path))
