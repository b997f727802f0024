import pytest

from tests import helpers


@pytest.mark.slow
@pytest.mark.download
def test_lm_evaluation_harness_gets_the_log_likelihoods_of_transformers():
    pytest.importorskip("lm_eval", reason="needs `pip install 'lm_eval[api]' accelerate`")
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    pairs = [
        ("The capital of France is", " Paris"),
        ("The President of the United", " States"),
        ("", "Naïve 猫."),
        ("The end.", "\n\nOr not"),
    ]
    asked = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    with helpers.serve_command("--model", "gpt2") as (_, address):
        served = LocalCompletionsAPI(f"{address}/v1/completions", model="gpt2", max_length=1024, batch_size=2)
        ours = served.loglikelihood(asked)
    theirs = HFLM("gpt2", device="cpu").loglikelihood(asked)
    assert [value for value, _ in ours] == pytest.approx([value for value, _ in theirs], abs=1e-3)
    assert [is_greedy for _, is_greedy in ours] == [is_greedy for _, is_greedy in theirs]
    assert {is_greedy for _, is_greedy in ours} == {False, True}
