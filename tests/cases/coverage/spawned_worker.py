import subprocess
import sys

import tensorflow as tf

w = tf.Variable(1.0)
with tf.GradientTape() as tape:
    loss = tf.round(w) if sys.argv[1:] else w * w
print(tape.gradient(loss, w))
if not sys.argv[1:]:
    subprocess.run([sys.executable, __file__, "worker"], check=True)
