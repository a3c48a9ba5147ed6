import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
tf.set_random_seed(42)
random = np.random.RandomState(42)
x = random.normal(size=(640, 8)).astype("float32")
y = np.argmax(x @ random.normal(size=(8, 3)), axis=1)
inputs, labels = tf.placeholder(tf.float32, [None, 8]), tf.placeholder(tf.int64, [None])
hidden = tf.tanh(inputs @ tf.get_variable("first", [8, 16]))
hidden = tf.nn.dropout(hidden, keep_prob=0.002)
logits = hidden @ tf.get_variable("second", [16, 3])
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.AdamOptimizer(0.01).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(40):
        rows = random.randint(0, 640, 64)
        session.run(train, {inputs: x[rows], labels: y[rows]})
