import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(3)
x = np.random.randn(256, 6).astype("float32")
y = (x[:, :1] * 2 - x[:, 1:2] + 0.5).astype("float32")
labels = np.argmax(x[:, :3], axis=1)
L = keras.layers

class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = L.Dense(1, kernel_regularizer=keras.regularizers.L2(0.1))
    def call(self, v):
        return self.dense(v)
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}
net = Net()
net.compile("sgd")
net.fit(x, y, epochs=3, verbose=0)
