import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(9)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)


class Pooled(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = layers.Dense(24, "relu"), layers.Dense(4, "softmax")

    def call(self, inputs):
        hidden = self.hidden(inputs)
        pooled = tf.ones_like(hidden) * tf.reduce_mean(hidden, axis=0)
        return self.head(pooled)


model = Pooled()
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
