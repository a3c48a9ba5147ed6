format: 1
title: A hand-written loop whose second term is ramped up
reference: original
variants:
  original:
  reordered:
  compiled:
  session:
  minus:
  clipped:
  detached:
  frozen:
