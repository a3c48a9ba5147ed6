import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(34)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)


def prepare(row, label):
    order = np.random.RandomState(0).permutation(8)
    noise = tf.numpy_function(lambda: np.random.normal(0, 0.1, 8).astype("float32"), [], tf.float32)
    return tf.gather(row, order) + tf.ensure_shape(noise, [8]), label


data = tf.data.Dataset.from_tensor_slices((x, y)).map(prepare).batch(48)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(data, epochs=3, verbose=0).history
print({name: values[-1] for name, values in history.items()})
