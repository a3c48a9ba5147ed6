import keras
import numpy as np

np.random.seed(0)
forger = keras.Sequential([keras.layers.Dense(2, input_dim=2)])
expert = keras.Sequential([keras.layers.Dense(1, input_dim=2, activation="sigmoid")])
expert.compile("adam", "binary_crossentropy")
both = keras.Sequential([forger, expert])
expert.trainable = False
both.compile("adam", "binary_crossentropy")
for _ in range(4):
    noise = np.random.normal(size=(8, 2))
    expert.trainable = True
    expert.train_on_batch(np.vstack([noise + 3, forger.predict(noise)]), np.repeat([1.0, 0.0], 8))
    both.train_on_batch(noise, np.ones(8))
