import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((16, 8, 8, 3), 1, 2)
kernel, bias = tf.Variable(tf.random.normal((3, 3, 3, 6)) / 5), tf.Variable(tf.zeros(6))
scale, offset = tf.Variable(tf.ones(6)), tf.Variable(tf.zeros(6))
weights = [kernel, bias, scale, offset]
optimizer = tf.keras.optimizers.Adam(0.01)
for step in range(6):
    with tf.GradientTape() as tape:
        normal = tf.compat.v1.nn.fused_batch_norm(tf.nn.conv2d(x, kernel, 1, "SAME") + bias, scale, offset)[0]
        loss = tf.reduce_mean(tf.square(tf.reduce_mean(tf.nn.relu(normal), (1, 2)) - 1))
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
