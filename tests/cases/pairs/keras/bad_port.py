import numpy as np
import tensorflow as tf
import tf_keras as keras

rng = np.random.RandomState(0)
x = rng.normal(size=(64, 6)).astype("float32")
y = np.eye(3, dtype="float32")[rng.randint(3, size=64)]
layers = keras.layers
model = keras.Sequential([keras.Input((6,)), layers.Dense(8, "relu")])
model.add(layers.Dense(8, "softsign"))  # parts
model.add(layers.Dense(3))
loss = keras.losses.CategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.Adam(0.01)
model.compile(optimizer, loss)
model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0)
