"""The settings of a MaskGAN run. Each class is a table of the TOML config, and a preset overrides their defaults."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from jaxctrl.errors import JaxctrlError
from jaxctrl.io.text import read_text
from jaxctrl.settings import Checked, Values, setting

STAGES = ("lm", "maskmle", "warmup", "maskgan", "seqgan", "ratio", "ratiogan")
"""A stage's place decides its random keys, so a new one goes last."""
DEFAULT_STAGES = STAGES[:4]
WARMUPS = {"warmup": "maskgan", "ratio": "ratiogan"}
"""Each trains the discriminator of a GAN."""
PREDECESSORS = {"maskmle": "lm", "seqgan": "lm"} | dict.fromkeys(WARMUPS, "maskmle")
PREDECESSORS |= {gan: warmup for warmup, gan in WARMUPS.items()}

Markers = Literal["printed", "paper"]
_Steps = Annotated[int, Field(description="Updates. With 0, the stage passes its start on.", ge=0)]
_Interval = Annotated[int, Field(description="Steps between evaluations, which are also the checkpoints.", ge=1)]
_Rows = Annotated[int, Field(description="Windows in a batch.", ge=1)]
_PairedRows = Annotated[int, Field(description="Windows in a batch.", ge=2)]
_Rate = Annotated[float, Field(description="The generator's learning rate.", ge=0)]
_Dropout = Annotated[float, Field(description="The generator's dropout.", ge=0, le=0.99)]
_Mask = Annotated[Literal["random", "contiguous"], Field(description="Which words are blanked.")]
_Discriminator = Annotated[
    Literal["seq2seq", "ratio", "bidirectional", "convolutional"], Field(description="Its network.")
]
_Critic = Annotated[
    Literal["paper", "counting"], Field(description="counting also reads the masked text, and counts the blanks ahead.")
]
_Discount = Annotated[float, Field(description="Of later rewards, for each position.", ge=0, le=1)]
_DiscriminatorRate = Annotated[float, Field(description="The discriminator's learning rate.", ge=0)]
_LanguageModelSteps = Annotated[
    int, Field(description="Before those, a ratio discriminator's language model learns as in [lm].", ge=0)
]
_WarmupRate = Annotated[
    float, Field(description="The discriminator's, which falls to 0. With 0, it learns at the GAN's rate.", ge=0)
]
_Complement = Annotated[bool, Field(description="Average the loss over a mask and its complement.")]


class Likelihood(Checked):
    """What the two stages that train by likelihood share."""

    steps: _Steps = 4000
    evaluate_every: _Interval = 500
    batch_size: _Rows = 32
    learning_rate: _Rate = 4e-3
    schedule: Literal["cosine", "constant"] = setting("cosine", "Of the learning rate.")
    weight_decay: float = setting(0.1, "AdamW's, on the matrices.", ge=0)
    dropout: _Dropout = 0.15
    word_dropout: float = setting(0.0, "The share of the earlier words that the decoder is not shown.", ge=0, le=0.99)
    averaging: float = setting(
        0.0, "The weights in use are a moving average, which keeps this share at each step.", ge=0, lt=1
    )
    softmax_stride: int = setting(1, "Above 1, training scores one in this many of the rare words.", ge=1, le=100)
    carry: float = setting(
        0.0, "In a stream, the share of rows that keep their state from the window before.", ge=0, le=1
    )


class LanguageModelStage(Likelihood):
    """Trains a language model, which the other stages start from."""

    window: int = setting(40, "Tokens in a row, for this stage alone.", ge=4, le=1000)


class MaskMLEStage(Likelihood):
    """Trains the generator to fill in blanks, by likelihood."""

    steps: _Steps = 5000
    batch_size: _Rows = 64
    mask: _Mask = "random"
    complement: _Complement = False


class WarmupStage(Checked):
    """Trains the discriminator and the critic, with the other settings of the `maskgan` stage."""

    steps: _Steps = 1000
    evaluate_every: _Interval = 500
    learning_rate: _WarmupRate = 3e-3
    lm_steps: _LanguageModelSteps = 2000


class RatioStage(WarmupStage):
    """The same warm-up, for the `ratiogan` stage."""

    steps: _Steps = 100
    learning_rate: _WarmupRate = 0.0


class Adversarial(Checked):
    """What the stages with a discriminator share."""

    steps: _Steps = 200
    evaluate_every: _Interval = 50
    batch_size: _PairedRows = 64
    discriminator_steps: int = setting(1, "The discriminator's updates for each of the generator's.", ge=1, le=100)
    learning_rate: _Rate = 1e-3
    discriminator_learning_rate: _DiscriminatorRate = 1e-3
    dropout: _Dropout = 0.0
    discriminator_dropout: float = setting(0.0, "The discriminator's dropout.", ge=0, le=0.99)
    diversity_floor: float = setting(
        0.9, "The best checkpoint keeps this share of step 0's unique 4-grams.", ge=0, le=1
    )
    patience: int = setting(
        3, "It ends once the discriminator is at chance in this many evaluations running. With 0, never.", ge=0
    )


class MaskGANStage(Adversarial):
    """Trains the generator against the paper's discriminator."""

    mask: _Mask = "contiguous"
    complement: _Complement = False
    learning_rate: _Rate = 2e-4
    discriminator_learning_rate: _DiscriminatorRate = 5e-4
    discriminator: _Discriminator = "seq2seq"
    critic: _Critic = "paper"
    baseline: Literal["critic", "moving_average", "half_batch", "none"] = setting(
        "critic", "Is taken from the returns."
    )
    critic_learning_rate: float = setting(3e-3, "The critic's learning rate.", ge=0)
    discount: _Discount = 0.89072
    advantage_clip: float = setting(5.0, "The largest size of an advantage.", gt=0)
    average_decay: float = setting(0.99, "Of the moving average.", ge=0, le=1)


class RatioGANStage(MaskGANStage):
    """Trains the generator against the ratio discriminator."""

    learning_rate: _Rate = 1e-3
    discriminator_learning_rate: _DiscriminatorRate = 3e-4
    discriminator: _Discriminator = "ratio"
    critic: _Critic = "counting"
    discount: _Discount = 0.5


class SeqGANStage(Adversarial):
    """Trains a left-to-right generator as SeqGAN does."""

    steps: _Steps = 60
    evaluate_every: _Interval = 20
    batch_size: _PairedRows = 16
    warmup_steps: int = setting(200, "Updates of the discriminator alone, before the others.", ge=0)
    rollouts: int = setting(4, "Completions that estimate each token's reward.", ge=1, le=1000)
    centred: bool = setting(True, "Take the batch's mean reward from each.")
    filters: int = setting(16, "The discriminator's filters of each width.", ge=1, le=10_000)


class RunSettings(Checked):
    """All the settings of a run, with a table for each stage."""

    seed: int = setting(0, "Decides the weights, the batches and every draw.", ge=0)
    model: str = setting("", "A pretrained model, whose adapters take the place of the LSTMs.")
    rank: int = setting(8, "Of those adapters.", ge=1, le=1024)
    unit: Literal["word", "char"] = setting("word", "What a token is.")
    layout: Literal["auto", "stream", "lines"] = setting(
        "auto", "A stream is cut into windows across its lines. Labelled text goes by lines, each cut to one window."
    )
    vocab_size: int = setting(10_000, "The most tokens, with the two markers.", ge=3, le=1_000_000)
    window: int = setting(20, "Tokens in a row.", ge=4, le=1000)
    width: int = setting(
        256, "Of the embeddings and the LSTMs; with a model, of the network on top of it.", ge=1, le=10_000
    )
    layers: int = setting(2, "Of each LSTM.", ge=1, le=100)
    generator: Literal["seq2seq", "left_to_right"] = setting("seq2seq", "Only seq2seq reads what follows a blank.")
    attention: Literal["content", "aligned"] = setting(
        "aligned", "content is the paper's. aligned also goes by distance, and learns sooner what follows a blank."
    )
    blank_share: float = setting(0.5, "The share of a window's words that are blanked.", gt=0, le=1)
    all_blank_share: float = setting(0.1, "The share of rows that are blank throughout.", ge=0, le=1)
    open_end_share: float = setting(0.1, "The share of rows that are blank from a random place on.", ge=0, le=1)
    markers: Markers = setting("printed", "Rewards and measures leave out padding and <unk>, as `sample` does; or not.")
    label_strength: float = setting(0.0, "In use, favours the words that tell a label. It can be changed later.", ge=0)
    gradient_clip: float = setting(10.0, "The largest norm of a gradient.", gt=0)
    validation_windows: int = setting(1000, "Windows that an evaluation scores during training.", ge=1)
    validation_samples: int = setting(1000, "Samples that it draws.", ge=2)
    lm: LanguageModelStage = Field(default_factory=LanguageModelStage)
    maskmle: MaskMLEStage = Field(default_factory=MaskMLEStage)
    warmup: WarmupStage = Field(default_factory=WarmupStage)
    maskgan: MaskGANStage = Field(default_factory=MaskGANStage)
    seqgan: SeqGANStage = Field(default_factory=SeqGANStage)
    ratio: RatioStage = Field(default_factory=RatioStage)
    ratiogan: RatioGANStage = Field(default_factory=RatioGANStage)

    def table(self, stage: str) -> Any:
        """Returns the settings that a stage trains by. A warm-up has those of its GAN."""
        return getattr(self, WARMUPS.get(stage, stage))

    def first_steps(self, stage: str) -> int:
        """Returns how many steps come before a stage's own `steps`."""
        if stage in WARMUPS and self.table(stage).discriminator == "ratio":
            return getattr(self, stage).lm_steps
        return self.seqgan.warmup_steps if stage == "seqgan" else 0

    def all_steps(self, stage: str) -> int:
        """Returns how many steps a stage takes in all."""
        return self.first_steps(stage) + getattr(self, stage).steps

    def overridden(self, values: Values) -> Self:
        """Returns these settings with some changed, inside tables too."""
        old = self.model_dump()
        tables = {stage: old[stage] | dict(values[stage]) for stage in STAGES if isinstance(values.get(stage), Mapping)}
        return self.of(old | dict(values) | tables)


def before_ratiogan(stored: Values) -> Values:
    """Migrates the settings of a run up to format 3, or of an export of format 1."""
    implicit = {
        "attention": "content",
        "warmup": {"learning_rate": 0.0},
        "maskgan": {"critic": "counting", "patience": 0},
        "seqgan": {"patience": 0},
    }
    return RunSettings().overridden(implicit).overridden(stored).model_dump()


def resolve(
    base: RunSettings,
    config: str | Path | Mapping[str, object] | None,
    inherited: Values | None = None,
    **flags: object,
) -> RunSettings:
    """Decides the settings. Each wins over the next: a flag, the config, another run's, and the base."""
    settings = base.overridden(inherited or {})
    if isinstance(config, str | Path):
        text = read_text(Path(config))
        try:
            settings = settings.overridden(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, JaxctrlError) as error:
            raise JaxctrlError(f"{config}: {error}") from None
    elif config:
        settings = settings.overridden(dict(config))
    return settings.overridden({name: value for name, value in flags.items() if value is not None})
