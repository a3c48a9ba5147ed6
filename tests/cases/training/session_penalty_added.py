import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
tf.set_random_seed(0)
x = tf.random_normal((16, 3))
w = tf.get_variable("w", (3, 1), regularizer=lambda value: 0.1 * tf.nn.l2_loss(value))
loss = tf.reduce_mean((tf.matmul(x, w) - x[:, :1]) ** 2)
train = tf.train.MomentumOptimizer(0.1, 0.5).minimize(loss + tf.losses.get_regularization_loss())
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(5):
        session.run(train)
