FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# With .git in the context, archives name the commit that the binary was built from.
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home bench
COPY --from=build /source/target/dist/bench-serving /usr/local/bin/
USER 10001
WORKDIR /home/bench
ENTRYPOINT ["bench-serving"]
