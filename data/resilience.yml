# Who still gets an answer from the right agent when something breaks. Simulated.
# A seed breaks the same agents in every system. With `bypass`, a user asks a failed router's children directly:
# the registry lists them, and a centralized system is tried with such a list too.
version: 1
repeats: 3
parameters:
  proxies: 3
grid:
  - settlement: [none, paper]
    bypass: [false, true]
    failing: [0, 0.25]
  - settlement: [none, paper]
    bypass: [false, true]
    censoring: 1
  - settlement: [none, paper]
    bypass: [false, true]
    outage: [host, node]
