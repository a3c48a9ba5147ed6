import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(32)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
for step in range(40):
    loss = model.train_on_batch(x[:32], y[:32])
print(loss)
