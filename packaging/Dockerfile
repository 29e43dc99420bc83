# From the repository's root: docker build --file packaging/Dockerfile --tag quorlog:0.2 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package quorlog

FROM debian:bookworm-slim
COPY --from=build /source/target/release/quorlog /usr/local/bin/quorlog
# A new volume takes its owner from this directory.
RUN install --directory --owner 10001 --group 10001 --mode 700 /var/lib/quorlog
USER 10001:10001
VOLUME /var/lib/quorlog
# The root of a mounted disk may hold lost+found, and a node's directory must be its alone.
ENV QUORLOG_DATA_DIR=/var/lib/quorlog/data \
    QUORLOG_LISTEN=0.0.0.0:8124
EXPOSE 8124 8125
ENTRYPOINT ["quorlog"]
CMD ["serve"]
