"""The networks that a run's settings describe."""

from typing import NamedTuple

import flax.linen as nn

from jaxctrl.maskgan.core.adapted import AdaptedDiscriminator, AdaptedGenerator
from jaxctrl.maskgan.core.discriminators import DISCRIMINATORS, PooledDiscriminator
from jaxctrl.maskgan.core.generator import Generator, Restricted
from jaxctrl.maskgan.core.ratio import RatioDiscriminator
from jaxctrl.maskgan.core.seq2seq import Params, Sizes
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from jaxctrl.maskgan.training.model import Judge
from jaxctrl.maskgan.training.settings import RunSettings


class Design(NamedTuple):
    """Builds the networks of a run."""

    settings: RunSettings
    vocabulary: Vocabulary
    layout: str

    @property
    def end(self) -> int | None:
        """The token after which a row is padding, unless that counts as text."""
        return END_ID if self.layout == "lines" and self.settings.markers == "printed" else None

    @property
    def banned(self) -> tuple[int, ...]:
        """What no sample that is rewarded or measured holds."""
        return (UNKNOWN_ID,) if self.settings.markers == "printed" else ()

    def carries(self, stage: str) -> bool:
        """Tells whether a stage trains with the state carried from one window to the next."""
        return self.layout == "stream" and getattr(self.settings.table(stage), "carry", 0) > 0

    def generator(self, stage: str) -> Generator:
        """Returns a stage's generator, as it is used."""
        settings = self.settings
        vocabulary = self.vocabulary
        labels = max(len(vocabulary.labels), 1)
        is_aligned = settings.attention == "aligned"
        sizes = Sizes(len(vocabulary.tokens), settings.width, settings.layers, labels, is_aligned)
        reads_context = settings.generator == "seq2seq" and stage not in ("lm", "seqgan")
        fields = sizes, settings.table(stage).dropout, reads_context
        if isinstance(vocabulary, Subwords):
            return AdaptedGenerator(*fields, backbone=vocabulary.backbone(settings.rank))
        return Generator(*fields)

    def in_training(self, stage: str) -> Restricted:
        """Returns a stage's generator, as it is trained. Likelihood learns <unk> as any word."""
        own = self.generator(stage)
        is_by_likelihood = stage in ("lm", "maskmle")
        table = self.settings.table(stage)
        banned = () if is_by_likelihood else self.banned
        if isinstance(own, AdaptedGenerator):
            return own.clone(banned=banned, end=self.end)
        sampling = (table.softmax_stride, table.word_dropout) if is_by_likelihood else ()
        return Restricted(own.sizes, own.dropout, own.reads_context, banned, self.end, *sampling)

    def judge(self, stage: str, params: Params) -> Judge:
        """Returns a stage's discriminator with these weights."""
        return Judge(self.discriminator(stage), params, stage, self.end)

    def discriminator(self, stage: str) -> nn.Module:
        """Returns the discriminator of a GAN, or of its warm-up."""
        generator = self.in_training(stage)
        own = self.settings.table(stage)
        if isinstance(generator, AdaptedGenerator):
            return AdaptedDiscriminator(generator.sizes, own.discriminator_dropout, backbone=generator.backbone)
        if stage == "seqgan":
            return PooledDiscriminator(generator.sizes, own.discriminator_dropout, own.filters)
        if own.discriminator == "ratio":
            return RatioDiscriminator(generator, own.discriminator_dropout)
        kind = DISCRIMINATORS[own.discriminator]
        return kind(generator.sizes, own.discriminator_dropout, blind_critic=own.critic == "paper")
