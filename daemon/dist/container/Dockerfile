# From the repository's root: docker build -f daemon/dist/container/Dockerfile -t ratezone:0.1.0 .

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p ratezone-daemon

FROM debian:bookworm-slim
COPY --from=build /source/target/release/ratezoned /source/target/release/ratectl /usr/bin/
COPY daemon/dist/ratezone.toml /etc/ratezone/ratezone.toml
RUN install -d -o 10001 -g 10001 -m 3770 /run/ratezone \
 && install -d -o 10001 -g 10001 -m 0700 /var/lib/ratezone
USER 10001:10001
HEALTHCHECK CMD ratectl health || exit 1
ENTRYPOINT ["ratezoned"]
CMD ["--config", "/etc/ratezone/ratezone.toml"]
