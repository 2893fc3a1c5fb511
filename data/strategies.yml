# Depth first against breadth first, stopping at the first answer or asking everyone who is referred to. Simulated.
version: 1
repeats: 3
parameters:
  proxies: 2
  fanout: 2
grid:
  strategy: [dfs, bfs, parallel_bfs]
  answers: [1, 0]
  settlement: [none, paper]
