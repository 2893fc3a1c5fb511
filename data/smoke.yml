# A quick check that sweeps work. Simulated, and too small to say anything about the paper.
version: 1
repeats: 2
parameters:
  requests: 2
  slots: 4
grid:
  settlement: [none, paper]
  proxies: [1, 3]
