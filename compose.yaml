# The paper's set-up: a chain with 2-second blocks, the 32 service agents, and proxy agents.
# The containers share only the chain and the deployment file. No port is published.
name: dmas

x-dmas: &dmas
  build: .
  init: true

x-healthcheck: &healthcheck
  interval: 5s
  start_period: 2m

services:
  node:
    <<: *dmas
    command: node --host 0.0.0.0 --port 8545 --block-time 2 --state /state
    volumes: ["chain:/state"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8545))"]

  deploy:
    <<: *dmas
    command: deploy --chain http://node:8545 --out /shared/deployment.json
    volumes: ["deployment:/shared"]
    depends_on:
      node: { condition: service_healthy }

  agents:
    <<: *dmas
    command: serve --deployment /shared/deployment.json --state /state --host 0.0.0.0 --port 8400 --url http://agents:8400
    volumes: ["deployment:/shared:ro", "agents:/state"]
    restart: unless-stopped
    stop_grace_period: 2m
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8400/health')"]
    depends_on:
      deploy: { condition: service_completed_successfully }

  proxy:
    <<: *dmas
    command: ask "Convert 5 miles to kilometers" --deployment /shared/deployment.json
    volumes: ["deployment:/shared:ro"]
    scale: 4
    depends_on:
      agents: { condition: service_healthy }

volumes:
  agents:
  chain:
  deployment:
