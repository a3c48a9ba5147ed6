# The study that `make run` does. config/README.md has every key.
scenarios: [scenarios/*]
results: results
matrix: # The first value of each axis is the baseline.
  seed: [0, 1, none]
  device: [cpu, gpu]
  mode: [as_written, eager, graph, xla, session]
  determinism: [off, on]
  threads: [default, 1, 4]
cross: [seed, device, mode, determinism] # The full product. Other axes vary one at a time.
repeats: 2
confine: where_possible # The shipped scripts are harmless, so they also run where the kernel cannot confine them.
