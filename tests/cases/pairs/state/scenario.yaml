format: 1
title: A step that draws noise and keeps a moving average
reference: original
variants:
  original:
  made_in_another_order:
  in_a_function:
  other_momentum:
  left_out:
  under_xla:
  transposed:
