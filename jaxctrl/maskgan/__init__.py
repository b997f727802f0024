"""MaskGAN as pure functions (Fedus, Goodfellow and Dai 2018, arXiv 1801.07736).

For whole jobs on text, see `jaxctrl.train_maskgan` and `jaxctrl.load_maskgan`.
"""

from jaxctrl.maskgan.discriminators import (
    BidirectionalDiscriminator,
    ConvolutionalDiscriminator,
    Critic,
    PooledDiscriminator,
    Seq2SeqDiscriminator,
)
from jaxctrl.maskgan.generator import Generator, fill
from jaxctrl.maskgan.masks import Window, contiguous_blanks, random_blanks
from jaxctrl.maskgan.objectives import MovingAverage, Objective, advantages, returns, rewards
from jaxctrl.maskgan.seq2seq import Sizes, inherit
from jaxctrl.maskgan.seqgan import seqgan_step
from jaxctrl.maskgan.steered import Steering
from jaxctrl.maskgan.steps import GAN, Learner, discriminator_step, generator_step, likelihood_step, policy_gradient

__all__ = [
    "GAN",
    "BidirectionalDiscriminator",
    "ConvolutionalDiscriminator",
    "Critic",
    "Generator",
    "Learner",
    "MovingAverage",
    "Objective",
    "PooledDiscriminator",
    "Seq2SeqDiscriminator",
    "Sizes",
    "Steering",
    "Window",
    "advantages",
    "contiguous_blanks",
    "discriminator_step",
    "fill",
    "generator_step",
    "inherit",
    "likelihood_step",
    "policy_gradient",
    "random_blanks",
    "returns",
    "rewards",
    "seqgan_step",
]
