"""The networks that a run's settings describe."""

from typing import Any, NamedTuple

from jaxctrl.maskgan.core.discriminators import DISCRIMINATORS, PooledDiscriminator
from jaxctrl.maskgan.core.generator import Generator, Restricted
from jaxctrl.maskgan.core.ratio import RatioDiscriminator
from jaxctrl.maskgan.core.seq2seq import Sizes
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from jaxctrl.maskgan.training.settings import RunSettings


class Design(NamedTuple):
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

    def table(self, stage: str) -> Any:
        """The settings that a stage trains by."""
        return getattr(self.settings, "maskgan" if stage == "warmup" else stage)

    def generator(self, stage: str) -> Generator:
        settings, vocabulary = self.settings, self.vocabulary
        sizes = Sizes(len(vocabulary.tokens), settings.width, settings.layers, max(len(vocabulary.labels), 1))
        reads_context = settings.generator == "seq2seq" and stage not in ("lm", "seqgan")
        return Generator(sizes, self.table(stage).dropout, reads_context)

    def in_training(self, stage: str) -> Restricted:
        """Likelihood learns <unk> as any word, since real text has it."""
        own = self.generator(stage)
        banned = () if stage in ("lm", "maskmle") else self.banned
        return Restricted(own.sizes, own.dropout, own.reads_context, banned, self.end)

    def discriminator(self, stage: str) -> Any:
        generator, seqgan, maskgan = self.in_training("maskgan"), self.settings.seqgan, self.settings.maskgan
        if stage == "seqgan":
            return PooledDiscriminator(generator.sizes, seqgan.discriminator_dropout, seqgan.filters)
        if maskgan.discriminator == "ratio":
            return RatioDiscriminator(generator, maskgan.discriminator_dropout)
        return DISCRIMINATORS[maskgan.discriminator](generator.sizes, maskgan.discriminator_dropout)
