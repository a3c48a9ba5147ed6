"""With an argument it starts afresh after step 3, and restores all but what the argument names."""
import sys

import keras
import numpy as np
import tensorflow as tf

x = np.random.RandomState(0).normal(size=(48, 4)).astype("float32")


def start():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(5, "tanh"), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.8), momentum=0.9)
    optimizer.build(model.trainable_weights)
    batches = iter(tf.data.Dataset.from_tensor_slices(x).batch(8))
    return {"model": model, "optimizer": optimizer, "batches": batches, "noise": tf.random.Generator.from_seed(1)}


def saved(state, without=""):
    count, *slots = (variable.value for variable in state["optimizer"].variables)
    parts = {"model": state["model"], "count": count, "slots": slots, "batches": state["batches"], "noise": state["noise"]}
    return tf.train.Checkpoint(**{"net" if name == without else name: part for name, part in parts.items()})


state = start()
for step in range(1, 7):
    if step == 4 and sys.argv[1:]:
        path = saved(state).save("checkpoint")
        state = start()
        saved(state, sys.argv[1]).restore(path)  # parts
    batch = next(state["batches"])  # parts
    noise = state["noise"].normal(batch.shape)  # parts
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(state["model"](batch) - batch[:, :1] - noise[:, :1]))
    weights = state["model"].trainable_weights
    state["optimizer"].apply_gradients(zip(tape.gradient(loss, weights), weights))
