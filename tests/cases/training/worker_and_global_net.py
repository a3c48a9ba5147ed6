import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
shared = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
worker = keras.models.clone_model(shared)
adam = keras.optimizers.Adam(0.01)
for step in range(9):
    if step % 3 == 0:
        worker.set_weights(shared.get_weights())
    states = tf.random.normal((8, 3))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((worker(states) - states[:, :1]) ** 2)
    gradients = [tf.clip_by_value(g, -0.1, 0.1) for g in tape.gradient(loss, worker.weights)]
    adam.apply_gradients(zip(gradients, shared.weights))
