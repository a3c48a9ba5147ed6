format: 1
title: Dense with bias gives another gradient on each run
source: https://github.com/tensorflow/tensorflow/issues/32133
story: >-
  With everything seeded and the cuDNN flag set, the data, weights and loss were the same in every
  process on a Titan Xp, but the gradient was not. It was stable on the CPU, without the hidden biases,
  and with a hand-written layer. The thread closed undiagnosed. The likely cause is the atomic adds in
  the GPU kernel of BiasAddGrad, which the cuDNN flag does not cover. The loss also broadcasts to
  (1000, 1000), which nobody in the thread noticed. On a CPU the thread count changes the last bits,
  though not on every processor with oneDNN's kernels, so the scripts leave those off unless asked.
reference: matmul_add
variants:
  reported:
    script: reported.py
    expect:
      - {when: {device: gpu, determinism: [off, cudnn]}, present: [run_to_run]}
      - {when: {device: gpu, determinism: on}, absent: [run_to_run]}
      - {when: {device: cpu}, absent: [run_to_run], present: [gpu_risk, broadcast]}
      - {when: {device: cpu, mode: as_written, threads: [1, 4]}, present: [rounding]}
  no_bias:
    script: no_bias.py
    expect:
      - {when: {device: cpu}, absent: [run_to_run], present: [gpu_risk]}
  matmul_add:
    script: matmul_add.py
    expect:
      - {absent: [run_to_run, gpu_risk]}
