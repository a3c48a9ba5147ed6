import numpy as np
import tensorflow as tf
import keras

rng = np.random.RandomState(0)
x = rng.normal(size=(64, 6)).astype("float32")
y = np.eye(3, dtype="float32")[rng.randint(3, size=64)]
layers = keras.layers
model = keras.Sequential([keras.Input((6,)), layers.Dense(8, "relu"), layers.Dense(8, "tanh"), layers.Dense(3)])
loss = keras.losses.CategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.Adam(0.01)
model.compile(optimizer, loss, steps_per_execution=2)
model.fit(x, y, batch_size=16, epochs=1, shuffle=False, verbose=0)
model.save("model.keras")
model = keras.models.load_model("model.keras")
model.fit(x, y, batch_size=16, epochs=1, shuffle=False, verbose=0)
