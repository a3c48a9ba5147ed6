import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(1)])
for _ in range(6):
    start, adam = model.get_weights(), keras.optimizers.Adam(0.02)
    x = tf.random.normal((8, 1))
    y = tf.sin(x + tf.random.normal(()))
    for _ in range(2):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        adam.apply(tape.gradient(loss, model.weights), model.weights)
    model.set_weights([old + 0.3 * (new - old) for old, new in zip(start, model.get_weights())])
