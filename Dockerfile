# The `dmas` command with anvil beside it. compose.yaml runs a whole network from this image.
FROM node:22-bookworm-slim AS node

FROM python:3.12-slim-bookworm
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm

COPY requirements.lock /src/
RUN pip install --no-cache-dir -r /src/requirements.lock
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

RUN useradd --create-home dmas && install -d -o dmas /shared /state
USER dmas
WORKDIR /home/dmas
RUN python -c "from dmas.chain.programs import anvil; anvil()"

ENTRYPOINT ["dmas"]
