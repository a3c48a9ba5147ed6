import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(33)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
order = np.random.permutation(len(x))
x = x[order]
y = y[order]
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
model.compile(keras.optimizers.Adam(0.0005), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
