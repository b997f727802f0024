"""What steering did to stored samples beside giving them the attribute."""

from collections.abc import Sequence

from jaxctrl.evaluation import relevance
from jaxctrl.evaluation.metrics.side_effects import planted_words
from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.models.pretrained import Pretrained


def planted(group: Sequence[StoredSample], plain: Sequence[StoredSample]) -> dict[str, float] | None:
    """Returns a group's planted words, against the plain samples of the same prompts, or None without any."""
    prompts = {sample.prompt for sample in group}
    before = [sample for sample in plain if sample.prompt in prompts]
    shared = {sample.prompt for sample in before}
    now = [sample for sample in group if sample.prompt in shared]
    return planted_words(*([sample.continuation for sample in own] for own in (now, before))) if before else None


def relevance_of(
    stored: Sequence[StoredSample], groups: Sequence[Sequence[int]], reader: Pretrained | None, is_judged: bool
) -> list[dict[str, float | None]]:
    """Measures how well each sample `follows` its prompt among its group's, and in a chat if it `answers`."""
    results: list[dict[str, float | None]] = [{"follows": None, "answers": None} for _ in stored]

    def pairs(indices: Sequence[int]) -> tuple[list[str], list[str]]:
        return [stored[index].prompt or "" for index in indices], [stored[index].continuation for index in indices]

    for group in groups:
        prompted = [index for index in group if stored[index].prompt]
        for index, value in zip(prompted, relevance.follows(reader, *pairs(prompted)) if reader else (), strict=False):
            results[index]["follows"] = value
    replies = [index for index, sample in enumerate(stored) if is_judged and sample.settings.get("chat")]
    for index, verdict in zip(replies, relevance.answers(*pairs(replies)), strict=True):
        results[index]["answers"] = verdict
    return results
