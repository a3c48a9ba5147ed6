import multiprocessing

import tensorflow as tf


def work():
    w = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        loss = w * w
    print(tape.gradient(loss, w))


worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
work()
