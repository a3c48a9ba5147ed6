import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.normal((16, 3))
for _ in range(6):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    with tf.GradientTape() as tape:
        before = tf.reduce_mean(model(x) ** 2)
    keras.optimizers.Adam(0.1).apply(tape.gradient(before, model.weights), model.weights)
    print(float(before - tf.reduce_mean(model(x) ** 2)))
