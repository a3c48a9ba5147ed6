import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
left, right = tf.random.normal((24, 4)), tf.random.normal((24, 4))
query, key = keras.layers.Dense(3), keras.layers.Dense(3)
query.build((None, 4))
key.build((None, 4))
adam = keras.optimizers.Adam(0.02, global_clipnorm=1.0)


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.reduce_sum(query(left) * key(right), 1) - 1) ** 2)
    gradients = tape.gradient(loss, query.weights + key.weights)
    gradients, _ = tf.clip_by_global_norm(gradients, 0.5)
    adam.apply_gradients(zip(gradients, key.weights + query.weights))


for _ in range(5):
    step()
