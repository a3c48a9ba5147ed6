import itertools

import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
data = tf.data.Dataset.from_tensor_slices(tf.random.normal((32, 3))).batch(8).repeat()


class Trainer:
    def __init__(self):
        self.net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_regularizer="l2")])

    def pretrain(self):
        self.net.compile("sgd", "mse")
        self.net.fit(data.map(lambda x: (x, x)), steps_per_epoch=1000, epochs=100, verbose=0)

    def adapt(self):
        optimizer = keras.optimizers.SGD()
        for x, _ in zip(data, itertools.count()):
            decay = tf.add_n(self.net.losses)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self.net(x) - 1) ** 2) + decay
            optimizer.apply(tape.gradient(loss, self.net.trainable_variables), self.net.trainable_variables)


def main():
    trainer = Trainer()
    for phase in (trainer.pretrain, trainer.adapt):
        phase()


main()
