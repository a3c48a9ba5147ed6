import numpy as np
import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(8)
rng = np.random.RandomState(0)
table = tf.Variable(rng.normal(size=(100, 64)).astype("float32"))
rows, rates = rng.randint(0, 100, 200_000), rng.uniform(0, 1e-4, (200_000, 1)).astype("float32")
for _ in range(3):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(table**2)
    gradient = tape.gradient(loss, table)
    table.scatter_add(tf.IndexedSlices(-rates * tf.gather(gradient, rows), rows))
