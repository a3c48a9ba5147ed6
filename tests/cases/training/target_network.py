import keras
import tensorflow as tf

keras.utils.set_random_seed(0)


class Agent(tf.Module):
    def __init__(self):
        self.online = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(2)])
        self.target = keras.models.clone_model(self.online)
        self.adam = keras.optimizers.Adam(0.01)

    @tf.function
    def learn(self, state, reward, after):
        with tf.GradientTape() as tape:
            wanted = reward + 0.9 * tf.reduce_max(self.target(after), 1)
            loss = tf.reduce_mean((self.online(state)[:, 0] - wanted) ** 2)
        weights = self.online.trainable_variables
        self.adam.apply_gradients(zip(tape.gradient(loss, weights), weights))


agent = Agent()
for step in range(6):
    agent.learn(tf.random.normal((8, 3)), tf.random.normal((8,)), tf.random.normal((8, 3)))
    if step == 100:
        agent.target.set_weights(agent.online.get_weights())
