"""MaskGAN's training steps on `nn.LSTM`, which has no dropout on the recurrent path and so does a little less."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_DISCOUNT = 0.89
_CLIP = 5.0
_GRADIENT_CLIP = 10.0

State = tuple[Tensor, Tensor]
Context = tuple[State, Tensor, Tensor]


class Seq2Seq(nn.Module):
    def __init__(self, vocab_size: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Parameter(0.05 * torch.randn(vocab_size, width))
        self.start, self.blank = (nn.Parameter(0.05 * torch.randn(1, 1, width)) for _ in range(2))
        self.word_bias = nn.Parameter(torch.zeros(vocab_size))
        self.encoder, self.decoder = (
            nn.LSTM(width, width, layers, batch_first=True, dropout=dropout) for _ in range(2)
        )
        self.to_keys = nn.Linear(width, width, bias=False)
        self.combine = nn.Linear(2 * width, width, bias=False)
        self.drop = nn.Dropout(dropout)

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.words)

    def after_start(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.start.expand(len(inputs), -1, -1), inputs], dim=1)

    def encode(self, tokens: Tensor, blank: Tensor) -> Context:
        values, state = self.encoder(
            self.drop(self.after_start(torch.where(blank[..., None], self.blank, self.embed(tokens))))
        )
        values = self.drop(values)
        return state, self.to_keys(values), values

    def decode(self, context: Context, inputs: Tensor) -> tuple[Tensor, Context]:
        state, keys, values = context
        outputs, state = self.decoder(self.drop(inputs), state)
        attended = (outputs @ keys.mT).softmax(dim=-1) @ values
        return self.drop(self.combine(torch.cat([outputs, attended], dim=-1))), (state, keys, values)

    def log_probs(self, tokens: Tensor, blank: Tensor) -> Tensor:
        outputs, _ = self.decode(self.encode(tokens, blank), self.after_start(self.embed(tokens[:, :-1])))
        logits = functional.linear(outputs, self.words, self.word_bias)
        return -functional.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none").view_as(tokens)

    @torch.no_grad()
    def fill(self, tokens: Tensor, blank: Tensor) -> Tensor:
        context = self.encode(tokens, blank)
        inputs = self.start.expand(len(tokens), -1, -1)
        filled = tokens.clone()
        for position in range(tokens.shape[1]):
            outputs, context = self.decode(context, inputs)
            totals = functional.linear(outputs[:, 0], self.words, self.word_bias).softmax(dim=-1).cumsum(dim=-1)
            drawn = torch.searchsorted(totals, torch.rand_like(totals[:, :1]) * totals[:, -1:])[:, 0]
            filled[:, position] = torch.where(blank[:, position], drawn, tokens[:, position])
            inputs = self.embed(filled[:, position, None])
        return filled


class TorchMaskGAN(nn.Module):
    def __init__(self, vocab_size: int, width: int, layers: int, device: str) -> None:
        super().__init__()
        self.generator, self.discriminator = (Seq2Seq(vocab_size, width, layers, 0.5) for _ in range(2))
        self.head = nn.Linear(width, 1)
        self.critic = nn.Linear(width, 1)
        self.to(device)
        groups = ([self.generator], [self.discriminator, self.head], [self.critic])
        self.optimizers = [torch.optim.Adam(nn.ModuleList(group).parameters(), 1e-4, fused=True) for group in groups]

    def likelihood_step(self, tokens: Tensor, blank: Tensor) -> None:
        self._descend(0, -(self.generator.log_probs(tokens, blank) * blank).mean())

    def discriminator_step(self, tokens: Tensor, blank: Tensor) -> None:
        context = self.discriminator.encode(tokens, blank)
        filled = self.generator.fill(tokens, blank)
        real = self._judge(context, tokens)
        fake = self._judge(context, filled)
        error = self._surplus(context, filled, fake.detach(), blank)
        self._descend(1, ((functional.softplus(-real) + functional.softplus(fake)) * blank).sum() / (2 * blank.sum()))
        self._descend(2, (error.square() * blank).sum() / blank.sum())

    def generator_step(self, tokens: Tensor, blank: Tensor) -> None:
        with torch.no_grad():
            context = self.discriminator.encode(tokens, blank)
            filled = self.generator.fill(tokens, blank)
            advantages = self._surplus(context, filled, self._judge(context, filled), blank).clamp(-_CLIP, _CLIP)
        self._descend(0, -(advantages * blank * self.generator.log_probs(filled, blank)).sum())

    def _judge(self, context: Context, text: Tensor) -> Tensor:
        return self.head(self.discriminator.decode(context, self.discriminator.embed(text))[0])[..., 0]

    def _surplus(self, context: Context, filled: Tensor, logits: Tensor, blank: Tensor) -> Tensor:
        """Returns less the critic's values."""
        positions = torch.arange(blank.shape[1], device=blank.device)
        with torch.no_grad():
            returns = (functional.logsigmoid(logits) * blank) @ (_DISCOUNT ** (positions[:, None] - positions)).tril()
            delayed = self.discriminator.after_start(self.discriminator.embed(filled[:, :-1]))
            features, _ = self.discriminator.decoder(delayed, context[0])
        return returns - self.critic(features)[..., 0]

    def _descend(self, index: int, loss: Tensor) -> None:
        optimizer = self.optimizers[index]
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], _GRADIENT_CLIP)
        optimizer.step()
