import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
critic = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
x = tf.random.normal((8, 3))
with tf.GradientTape() as inner:
    inner.watch(x)
    score = critic(x)
penalty = tf.reduce_mean((tf.norm(inner.gradient(score, x), axis=1) - 1) ** 2)
with tf.GradientTape() as tape:
    loss = tf.reduce_mean(critic(x)) + 10 * penalty
print(tape.gradient(loss, critic.trainable_variables))
