import numpy as np
import tensorflow as tf
import keras

rng = np.random.RandomState(0)
x = rng.normal(size=(64, 6)).astype("float32")
y = np.eye(3, dtype="float32")[rng.randint(3, size=64)]
layers = keras.layers


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = layers.Dense(3, name="head")
        self.middle = layers.Dense(8, name="middle")
        self.stem = layers.Dense(8, name="stem")

    def call(self, inputs):
        return self.head(tf.tanh(self.middle(tf.nn.relu(self.stem(inputs)))))


model = Net()
loss = keras.losses.CategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.Adam(0.01)
model.compile(optimizer, loss)
model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0)
