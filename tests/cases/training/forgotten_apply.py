import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
real = tf.random.normal((16, 2), 3.0)
generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
critic = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
for_generator = keras.optimizers.Adam(0.01)
for_critic = keras.optimizers.Adam(0.01)
for _ in range(6):
    with tf.GradientTape(persistent=True) as tape:
        fake = critic(generator(tf.random.normal((16, 2))))
        fooled = tf.reduce_mean(tf.nn.softplus(-fake))
        caught = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-critic(real)))
    slopes = tape.gradient(fooled, generator.weights)
    for_critic.apply_gradients(zip(tape.gradient(caught, critic.weights), critic.weights))
