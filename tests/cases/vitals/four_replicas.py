import numpy as np
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
strategy = tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(4)])
rng = np.random.RandomState(0)
data = tf.data.Dataset.from_tensor_slices((np.float32(rng.randn(96, 40)), np.float32(rng.randn(96, 1)))).batch(8)
with strategy.scope():
    w = tf.Variable(tf.zeros((40, 1)), aggregation=tf.VariableAggregation.SUM)


def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(x @ w - y)) / 8
    w.assign_sub(0.01 * tape.gradient(loss, w))


train = tf.function(lambda batch: strategy.run(step, batch))
for batch in strategy.experimental_distribute_dataset(data):
    train(batch)
