format: 1
title: The outer gradient of MAML is None
source: https://github.com/tensorflow/tensorflow/issues/34335
story: >-
  Inside an outer tape the reporter copies a model, steps the copy, and asks for the gradient of the
  copy's new loss with respect to the original. Every gradient is None, because the copy is made of
  plain numbers. The thread retested this on seven versions and closed without an explanation. Its
  workaround gives gradients, but only first-order ones: the inner gradient still comes from the copy.
  The right way is to compute the fast weights from the original's, and run the model on them.
reference: fixed
variants:
  reported:
    script: reported.py
    expect: [{present: [none_gradient]}]
  workaround:
    script: workaround.py
    expect: [{absent: [none_gradient, wrong_gradient], present: [differs_from_reference]}]
  fixed:
    script: fixed.py
    expect: [{absent: [none_gradient, wrong_gradient]}]
  multi_step:
    script: multi_step.py
    ignore: [differs_from_reference] # It takes more inner steps on purpose.
    expect: [{absent: [none_gradient, wrong_gradient]}]
