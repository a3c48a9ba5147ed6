format: 1
title: The gradients of a trained model change each time they are evaluated
source: https://github.com/tensorflow/tensorflow/issues/31136
story: >-
  After training a Keras model in graph mode, the reporter opens a new session, initialises the
  variables and evaluates the gradients. Each time the values are different. A new session knows
  nothing of the training, so these are the gradients of fresh weights. From TensorFlow 2.12 the
  initialisers are stateless and the values repeat, which hides the mistake without curing it.
  The reporter seeds only the data, so the script also differs between processes.
reference: fixed
variants:
  reported:
    script: reported.py
    expect:
      - {present: [weights_reset]}
      - {when: {seed: none}, present: [run_to_run]}
  fixed:
    script: fixed.py
    expect:
      - {absent: [weights_reset, run_to_run]}
