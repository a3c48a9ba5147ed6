import tensorflow as tf
import concurrent.futures
import sys
sys.setswitchinterval(1e-6)
w = tf.Variable([0.5, 1.0])


def slope(level):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.tanh(w * level))
    return tape.gradient(loss, w)


with concurrent.futures.ThreadPoolExecutor(6) as pool:
    print(sum(pool.map(slope, [0.01 * i for i in range(1, 150)])))
