"""PPO on a point that is steered to the origin. The argument is the number of steps of each network."""

import sys

import keras
import numpy as np
import tensorflow as tf

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20_000
WORLDS, HORIZON, UPDATES, GAMMA = 16, 32, 10, 0.95
PUSHES = np.float32([[0.1, 0], [-0.1, 0], [0, 0.1], [0, -0.1]])


def network(outputs):
    hidden = [keras.layers.Dense(64, "tanh") for _ in range(2)]
    return keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(outputs)])


actor, critic = network(len(PUSHES)), network(1)
actor_optimizer, critic_optimizer = keras.optimizers.Adam(1e-3), keras.optimizers.Adam(3e-3)
rng = np.random.default_rng(0)


def log_probability(logits, actions):
    return tf.gather(tf.nn.log_softmax(logits), actions, batch_dims=1)


@tf.function
def act(states):
    logits = actor(states)
    actions = tf.random.categorical(logits, 1)[:, 0]
    return actions, log_probability(logits, actions), critic(states)[:, 0]


@tf.function
def train_actor(states, actions, old, advantages):
    with tf.GradientTape() as tape:
        ratio = tf.exp(log_probability(actor(states), actions) - old)
        loss = -tf.reduce_mean(tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 0.8, 1.2) * advantages))
    actor_optimizer.apply(tape.gradient(loss, actor.trainable_weights), actor.trainable_weights)


@tf.function
def train_critic(states, returns):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(returns - critic(states)[:, 0]))
    critic_optimizer.apply(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights)


def roll_out():
    positions, steps = rng.uniform(-1, 1, (WORLDS, 2)).astype("float32"), []
    for _ in range(HORIZON):
        actions, old, values = (tensor.numpy() for tensor in act(positions))
        moved = positions + PUSHES[actions]
        steps.append((positions, actions, old, values, -np.abs(moved).sum(1) / 10))
        positions = moved
    states, actions, old, values, returns = map(np.stack, zip(*steps, strict=True))
    for time in reversed(range(HORIZON - 1)):
        returns[time] += GAMMA * returns[time + 1]
    return states.reshape(-1, 2), actions.ravel(), old.ravel(), (returns - values).ravel(), returns.ravel()


for _ in range(STEPS // UPDATES):
    states, actions, old, advantages, returns = roll_out()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(UPDATES):
        train_actor(states, actions, old, advantages)
    for _ in range(UPDATES):
        train_critic(states, returns)
