"""PPLM for one greedy row, written for clarity: ΔH spans the whole past, and nothing is padded or jitted."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxctrl


def run(model, prompt, bag_ids, settings, length):
    @jax.jit
    def forward(layers, token):
        cache = jaxctrl.Cache(layers, jnp.array([layers[0].key.shape[2]]))
        hidden, entry = model.step(model.embed(token), cache)
        return jax.nn.softmax(model.logits(hidden)[0]), entry

    @jax.jit
    @jax.value_and_grad
    def loss_fn(layers, token, clean_probs):
        probs, _ = forward(layers, token)
        return (
            -jnp.log(probs[np.array(bag_ids)].sum()) + settings.kl_scale * (probs * jnp.log(probs / clean_probs)).sum()
        )

    def extended(layers, entry):
        return jax.tree.map(lambda old, new: np.concatenate([old, new], axis=2), layers, entry)

    text, losses = list(prompt), []
    clean = past = jax.device_get(model.prefill(np.array([text[:-1]]))[1])
    largest = np.zeros(len(past))
    for _ in range(length):
        token, positions, window = np.array(text[-1:]), len(text) - 1, settings.window
        clean_probs, entry = forward(clean, token)
        clean, mask = extended(clean, entry), np.ones(positions)
        if 0 < window < positions:
            inside = np.arange(1, window + 1) / window if settings.decay else np.ones(window)
            mask = np.pad(
                inside, (positions - window, 0) if settings.window_side == "newest" else (0, positions - window)
            )
        for _ in range(settings.iterations):
            loss, gradient = loss_fn(past, token, clean_probs)
            losses.append(float(loss))
            slopes = np.array(gradient) * mask[:, None]
            largest = np.maximum(largest, np.linalg.norm(slopes.reshape(len(past), -1), axis=1))
            moved = (
                np.array(past)
                - settings.step_size * slopes / largest.reshape(-1, 1, 1, 1, 1, 1) ** settings.norm_exponent
            )
            past = tuple(jaxctrl.KeyValue(*layer.astype("f")) for layer in moved)
        probs, entry = forward(past, token)
        past = extended(past, entry)
        text.append(int(np.argmax(probs**settings.fusion * clean_probs ** (1 - settings.fusion))))
    return text[len(prompt) :], np.reshape(losses, (length, -1))
