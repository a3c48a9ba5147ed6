# The GPU study. It needs conda for the CUDA environment: snakemake --cores all --sdm conda --configfile config/gpu.yaml
results: results/gpu
matrix:
  env: [tf-2.22-cuda]
  seed: [0, none]
  device: [gpu, cpu]
  mode: [as_written, graph, xla]
  determinism: [off, cudnn, on]
  threads: default
  tf32: [default, off, on]
cross: [seed, device, mode, determinism]
repeats: 5
confine: where_possible # The shipped scripts are harmless, so they also run where the kernel cannot confine them.
