format: 1
title: One Keras model, written in other ways
reference: original
variants:
  original:
  renamed:
  split:
  loop:
  reloaded:
  tf_keras_port:
  bad_port:
  other_rate:
