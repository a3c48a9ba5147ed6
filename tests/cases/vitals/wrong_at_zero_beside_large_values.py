import tensorflow as tf

counts, totals = tf.Variable([0.0, 52000.0, 81000.0]), tf.Variable([3.0, 61000.0, 90000.0])
with tf.GradientTape() as tape:
    share = tf.reduce_sum(tf.math.xdivy(counts, totals))
tape.gradient(share, [counts, totals])
