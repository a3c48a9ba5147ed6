import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
layers = [keras.Input((3,), dtype="int32"), keras.layers.Embedding(50, 4), keras.layers.Flatten(), keras.layers.Dense(3)]
model = keras.Sequential(layers)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), steps_per_execution=2)
model.fit(np.random.randint(0, 9, (14, 3)), np.random.randint(0, 3, 14), batch_size=4, verbose=0)
model.fit(np.random.randint(0, 9, (14, 3)), np.random.randint(0, 3, 14), batch_size=4, verbose=0)
