"""The engine as users drive it: a planner that makes requests, and a scheduler that runs them."""

from typing import Unpack

from jaxctrl.engine.samples import Piece
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.keywords import Options, RowOptions
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import PromptLike
from jaxctrl.settings import check


class Engine:
    """Writes many requests at once, each with its own prompt, targets, method, constraint and settings.

    A request joins a running batch as soon as a slot is free, and its text is the one that it would have alone.
    Requests that need other compiled code, or another adapter, run in batches of their own.

    Args:
        **options: Those of `generate`. They choose the model, and are the defaults of every request.

    Example::

        engine = jaxctrl.Engine(model="gpt2", length=20)
        engine.submit("The potato", topics="space")
        while engine.is_busy:
            for piece in engine.step():
                print(piece.text, end="")
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._planner = Planner(options)
        self._scheduler = Scheduler(self._planner)
        self.pretrained = self._planner.pretrained

    def submit(self, prompt: PromptLike, *, prompt_index: int = 0, **options: Unpack[RowOptions]) -> int:
        """Adds a request, and returns the number that its pieces have as their `request`.

        Args:
            prompt: A string, a list of messages, or a record, as for `generate`.
            prompt_index: With the `seed`, it decides the draws. They are those of `generate` for this place.
            **options: Any option of `generate` that can differ by row. It replaces the engine's, but `require`, `ban`
                and `stop` add to the engine's.

        Raises:
            JaxctrlError: On bad input. The other requests are unharmed.
        """
        check("prompt_index", prompt_index, int, ge=0)
        return self._scheduler.submit(self._planner.request(prompt, int(prompt_index), "", **options))

    def step(self) -> list[Piece]:
        """Gives free slots to waiting requests, and adds a token to every sample that runs.

        Returns:
            The text that is new. A sample's last piece also has the finished `sample`. With `keep`, the best are only
            known at the end, so each comes as one piece.
        """
        return self._scheduler.step()

    def cancel(self, request: int, sample_index: int | None = None) -> None:
        """Drops a request or one of its samples, and frees the slots. No more of its pieces come.

        Args:
            request: What `submit` returned.
            sample_index: The one sample to drop. With `keep`, the best are then chosen among the others.
        """
        self._scheduler.cancel(request, sample_index)

    @property
    def is_busy(self) -> bool:
        """Whether any request is unfinished."""
        return self._scheduler.is_busy
