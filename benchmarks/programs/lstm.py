"""An LSTM that classifies sequences of 80 tokens. It sets no seed."""

import keras
import numpy as np

rng = np.random.default_rng(0)
tokens = rng.integers(1, 10_000, (50_000, 80))
labels = (tokens[:, -5:].mean(axis=1) > 5000).astype(np.float32)

model = keras.Sequential(
    [
        keras.Input((80,), dtype="int32"),
        keras.layers.Embedding(10_000, 64),
        keras.layers.LSTM(64),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
model.fit(tokens, labels, batch_size=64, epochs=5, validation_split=0.1, verbose=0)
