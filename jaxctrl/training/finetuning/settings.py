"""The settings of `finetune`, declared once. The command reads this before JAX is imported."""

from typing import Annotated, Literal, TypedDict

from jaxctrl.settings import Flag, declared, setting


class Training(TypedDict, total=False):
    """For both ways of training."""

    steps: Annotated[int, setting(200, "Batches to learn from. A run can be given more later.", ge=1)]
    batch_size: Annotated[int, setting(32, "Texts, or episodes, in a batch.", ge=2, le=100_000)]
    length: Annotated[
        int | None,
        setting(None, "Tokens that a text is cut to; or for PPO, new tokens.", ge=1),
        Flag(default="whole texts; 24 for PPO"),
    ]
    rank: Annotated[int, setting(8, "Of the change to each attention and MLP matrix.", ge=1, le=1024)]
    learning_rate: Annotated[
        float | None, setting(None, "Adam's, after a short warm-up.", gt=0), Flag(default="0.002; 0.0005 for PPO")
    ]
    save_every: Annotated[int, setting(20, "Steps between checkpoints.", ge=1)]
    seed: Annotated[int, setting(0, "Decides the first weights, the batches and every draw.", ge=0)]
    dtype: Annotated[Literal["float32", "bfloat16"], setting("float32", "Of the frozen model's matrices.")]


class Likelihood(TypedDict, total=False):
    """For labelled text."""

    only: Annotated[
        str | None, setting(None, "Learn this label's texts alone, with no code: an expert."), Flag(metavar="LABEL")
    ]
    learn_end: Annotated[
        bool, setting(True, "Learn where each text ends, so that samples stop."), Flag(("--learn-end/--no-learn-end",))
    ]


class PPO(TypedDict, total=False):
    """For a reward."""

    kl_target: Annotated[float, setting(6.0, "Nats an episode from the original model, which the penalty seeks.", gt=0)]
    kl_penalty: Annotated[float, setting(0.15, "Its first weight, in standard deviations of the reward.", gt=0)]
    temperature: Annotated[float, setting(0.7, "Of the episodes, and of both models in the KL.", gt=0)]
    epochs: Annotated[int, setting(2, "Updates on each batch.", ge=1, le=100)]


class FinetuneSettings(Training, Likelihood, PPO, total=False):
    """The further keyword arguments of `finetune`. docs/settings.md lists them."""


CheckedSettings = declared(FinetuneSettings)
