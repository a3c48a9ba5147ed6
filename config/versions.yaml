# On which versions does each fault live? snakemake --cores all --sdm conda --configfile config/versions.yaml
scenarios:
  - scenarios/bias_nondeterminism
  - scenarios/gradient_norm
  - scenarios/nested_tapes
  - scenarios/reinitialised_weights
  - scenarios/separate_reads
results: results/versions
matrix:
  env: [tf-1.15, tf-2.0, tf-2.7, tf-2.15, tf-2.19, tf-2.22]
  seed: [0, none]
  device: cpu
  mode: as_written
  determinism: off
  threads: [default, 1]
cross: [env, seed, threads]
confine: where_possible # The shipped scripts are harmless, so they also run where the kernel cannot confine them.
