version: 1
repeats: 1
timeout: 600
files: [requests.csv]
parameters:
  world: agents.csv
  proxies: 1
  requests: 2
grid:
  - settlement: [none, paper]
