import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.normal((12, 8, 3))
y = tf.sin(x[..., :1])
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(5, "tanh"), keras.layers.Dense(1)])
sgd = keras.optimizers.SGD(0.05)
totals = [tf.zeros_like(weight) for weight in model.weights]
for index in range(12):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x[index]) - y[index]) ** 2)
    totals = [total + part for total, part in zip(totals, tape.gradient(loss, model.weights))]
    if index % 2:
        sgd.apply_gradients(zip([total / 2 for total in totals], model.weights))
