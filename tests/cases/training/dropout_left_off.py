import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = tf.random.normal((16, 3))
layers = tf_keras.layers
model = tf_keras.Sequential([layers.Dense(8, "tanh"), layers.Dropout(0.3), layers.Dense(1)])
sgd = tf_keras.optimizers.SGD(0.1)
for _ in range(4):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - x[:, :1]) ** 2)
    sgd.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
