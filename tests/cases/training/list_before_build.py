import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((32, 4))
y = x @ tf.random.normal((4, 2))


class Affine(tf.Module):
    def __init__(self):
        self.offset = tf.Variable(tf.zeros(2))
        self.matrix = None

    def __call__(self, batch):
        if self.matrix is None:
            self.matrix = tf.Variable(tf.random.normal((batch.shape[1], 2)))
        return batch @ self.matrix + self.offset


net = Affine()
weights = net.trainable_variables
for _ in range(8):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((net(x) - y) ** 2)
    for weight, gradient in zip(weights, tape.gradient(loss, weights)):
        weight.assign_sub(0.1 * gradient)
