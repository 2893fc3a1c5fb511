# The paper's workload on a real node, over HTTP, in real time. Needs Node.js and an otherwise idle machine.
# Each proxy agent sends the first 4 of the paper's 8 requests, which keeps the sweep to about half an hour.
version: 1
repeats: 3
parameters:
  clock: real
  chain: anvil
  transport: http
  requests: 4
grid:
  proxies: [1, 8, 32]
  settlement: [none, paper, escrow, channel]
