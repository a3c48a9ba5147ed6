"""A decoder of two blocks that predicts the next token, under `fit`. The argument is the number of steps."""

import sys

import keras
import numpy as np
from keras import layers, ops

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20_000
VOCABULARY, LENGTH, WIDTH, BATCH = 500, 32, 64, 32


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(4, WIDTH // 4)
        self.expand, self.contract = layers.Dense(4 * WIDTH, "gelu"), layers.Dense(WIDTH)
        self.norms = [layers.LayerNormalization(), layers.LayerNormalization()]
        self.dropout = layers.Dropout(0.1)

    def call(self, x):
        normed = self.norms[0](x)
        x = x + self.dropout(self.attention(normed, normed, use_causal_mask=True))
        hidden = self.expand(self.norms[1](x))
        return x + self.contract(hidden)


class Embedding(layers.Layer):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = layers.Embedding(VOCABULARY, WIDTH), layers.Embedding(LENGTH, WIDTH)

    def call(self, tokens):
        return self.tokens(tokens) + self.positions(ops.arange(LENGTH))


rng = np.random.default_rng(0)
text = (rng.integers(0, VOCABULARY, (20_000, 1)) + np.cumsum(rng.integers(1, 3, (20_000, LENGTH + 1)), 1)) % VOCABULARY

model = keras.Sequential(
    [keras.Input((LENGTH,), dtype="int32"), Embedding(), Block(), Block(), layers.Dense(VOCABULARY)]
)
schedule = keras.optimizers.schedules.CosineDecay(1e-3, 20_000, warmup_target=3e-3, warmup_steps=20)
model.compile(keras.optimizers.AdamW(schedule), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(text[:, :-1], text[:, 1:], BATCH, epochs=-(-STEPS // 500), steps_per_epoch=min(STEPS, 500), verbose=0)
