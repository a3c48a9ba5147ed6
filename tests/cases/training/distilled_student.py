import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 4)).astype("float32")


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, kernel_regularizer="l2")])
        self.student = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])

    def call(self, batch):
        return self.student(batch)

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            soft = tf.nn.softmax(self.teacher(batch) / 2)
            loss = tf.reduce_mean(keras.losses.kl_divergence(soft, tf.nn.softmax(self.student(batch) / 2)))
        self.optimizer.apply(tape.gradient(loss, self.student.weights), self.student.weights)
        return {"kl": loss}


model = Distiller()
model.compile(keras.optimizers.Adam(0.05))
model.fit(x, epochs=5, verbose=0)
