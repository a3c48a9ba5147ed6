import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(3)])
optimizer = keras.optimizers.Adam(0.01)
for _ in range(2):
    states = tf.random.normal((16, 3))
    before = net(states)
    old = tf.nn.log_softmax(before[:, :2])
    actions = tf.random.categorical(old, 1)[:, 0]
    advantage = states[:, 0] * tf.cast(actions, tf.float32) - before[:, 2]
    returns = advantage + before[:, 2]
    for _ in range(2):
        with tf.GradientTape() as tape:
            out = net(states)
            new = tf.nn.log_softmax(out[:, :2])
            ratio = tf.exp(tf.gather(new - old, actions, batch_dims=1))
            gain = tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 0.8, 1.2) * advantage)
            drift = tf.reduce_mean(tf.reduce_sum(tf.exp(old) * old, 1) - tf.reduce_sum(tf.exp(old) * new, 1))
            loss = drift + tf.reduce_mean(old - new) - tf.reduce_mean(gain) + keras.losses.huber(returns, out[:, 2])
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_variables), net.trainable_variables))
