"""The settings of `finetune`. The command reads this before JAX is imported."""

from typing import Literal

from jaxctrl.settings import Checked, Flag, setting


class TrainingSettings(Checked):
    """The settings of both ways of training."""

    steps: int = setting(200, "Batches to learn from. A run can be given more later.", ge=1)
    batch_size: int = setting(32, "Texts, or episodes, in a batch.", ge=2, le=100_000)
    length: int | None = setting(
        None, "Tokens that a text is cut to; or for PPO, new tokens.", Flag(default="whole texts; 24 for PPO"), ge=1
    )
    rank: int = setting(8, "Of the change to each attention and MLP matrix.", ge=1, le=1024)
    learning_rate: float | None = setting(
        None, "Adam's, after a short warm-up.", Flag(default="0.002; 0.0005 for PPO"), gt=0
    )
    save_every: int = setting(20, "Steps between checkpoints.", ge=1)
    seed: int = setting(0, "Decides the first weights, the batches and every draw.", ge=0)
    dtype: Literal["float32", "bfloat16"] = setting("float32", "Of the frozen model's matrices.")


class LikelihoodSettings(Checked):
    """The settings for labelled text."""

    only: str | None = setting(None, "Learn this label's texts alone, with no code: an expert.", Flag(metavar="LABEL"))
    learn_end: bool = setting(True, "Learn where each text ends, so that samples stop.")


class PPOSettings(Checked):
    """The settings for a reward."""

    kl_target: float = setting(6.0, "Nats an episode from the original model, which the penalty seeks.", gt=0)
    kl_penalty: float = setting(0.15, "Its first weight, in standard deviations of the reward.", gt=0)
    temperature: float = setting(0.7, "Of the episodes, and of both models in the KL.", gt=0)
    epochs: int = setting(2, "Updates on each batch.", ge=1, le=100)


class FinetuneSettings(PPOSettings, LikelihoodSettings, TrainingSettings):
    """All the settings of `finetune`."""
