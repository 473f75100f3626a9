FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /src
RUN python3 -m venv /env && /env/bin/pip install --no-cache-dir /src/module /src/clients /src/loadtest

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends python3 postgresql && rm -r /var/lib/apt/lists
COPY --from=build /env /env
USER nobody
WORKDIR /tmp
ENTRYPOINT ["/env/bin/pqmatrix-loadtest", "run"]
