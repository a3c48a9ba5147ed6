format: 1
title: One training on one device, on two replicas and in four micro-batches
reference: single
variants:
  single:
  mirrored_ok:
  mirrored_bad:
  accum_ok:
  accum_bad:
  fit_on_gpus:
