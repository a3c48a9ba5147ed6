"""A recommender whose table has 30 million parameters. The argument is the number of steps."""

import sys

import keras
import numpy as np

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20_000
ITEMS, WIDTH, BATCH = 470_000, 64, 256

rng = np.random.default_rng(0)
baskets = np.minimum(rng.zipf(1.3, (100_000, 8)), ITEMS - 1)
bought = (baskets == 2).any(1).astype("float32")

model = keras.Sequential(
    [
        keras.Input((8,), dtype="int32"),
        keras.layers.Embedding(ITEMS, WIDTH),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(32, "relu"),
        keras.layers.Dense(1, "sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
model.fit(baskets, bought, BATCH, epochs=-(-STEPS // 300), steps_per_epoch=min(STEPS, 300), verbose=0)
