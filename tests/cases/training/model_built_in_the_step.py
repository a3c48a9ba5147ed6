import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.normal((16, 3))


def train_step():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - x[:, :1]) ** 2)
    keras.optimizers.SGD(0.1).apply(tape.gradient(loss, model.weights), model.weights)
    return float(loss)


print([train_step() for _ in range(6)])
