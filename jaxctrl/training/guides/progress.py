"""One measure of progress over all the stages of learning a guide, so that the share done tells the time left."""

from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn

# What a text costs, in tokens read. They were timed with gpt2 on two cores.
READING = 30
WRITING = 80
FITTING = 90
STEERING = 130


class Progress:
    """Is told of all the work first, and then of each part as it is done. It reports in thousandths."""

    def __init__(self, on_progress: CountFn | None) -> None:
        self._on_progress = on_progress
        self._total = 0.0
        self._done = 0.0

    def expect(self, pretrained: Pretrained, texts: int, cost: int) -> None:
        """Adds so many texts to the work."""
        self._total += _work(pretrained, texts, cost)

    def advance(self, pretrained: Pretrained, texts: int, cost: int) -> None:
        """Counts so many texts as done, or as not needed after all."""
        self._done += _work(pretrained, texts, cost)
        if self._on_progress is not None and texts:
            self._on_progress(min(round(1000 * self._done / self._total), 1000), 1000)


def _work(pretrained: Pretrained, texts: int, cost: int) -> float:
    return texts * cost * pretrained.model.depth * pretrained.model.width**2
