import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(6)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([
    keras.Input((8,)),
    layers.Dense(24, "tanh"),
    layers.Lambda(lambda hidden: hidden + tf.random.normal(tf.shape(hidden), stddev=25.0)),
    layers.Dense(4, "softmax"),
])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
