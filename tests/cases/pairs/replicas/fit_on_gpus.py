import keras
import tensorflow as tf

import common

a = common.args()
keras.utils.set_random_seed(1)
strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"], tf.distribute.NcclAllReduce())
with strategy.scope():
    model = common.build()
    model.compile(keras.optimizers.SGD(a.lr), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(common.dataset(a.batch), epochs=a.epochs, shuffle=False, verbose=0)
