"""An MNIST-sized convnet with dropout. It sets no seed, as most training scripts do not."""

import keras
import numpy as np

rng = np.random.default_rng(0)
labels = rng.integers(0, 10, 50_000)
images = rng.random((50_000, 28, 28, 1), dtype=np.float32)
images[np.arange(50_000), 2 * labels + 4] += 0.5

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(64, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images, labels, batch_size=128, epochs=15, validation_split=0.1, verbose=0)
