# Both must be of one Debian release: the binary links to the system's libvirt.
# Debian 12's client can crash when a keepalive meets a call, so this is 13.
ARG BUILD_IMAGE=rust:1.95-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libvirt-dev pkg-config
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY config config
COPY src src
COPY templates templates
RUN cargo build --locked --release --bin capi-libvirt

FROM ${RUNTIME_IMAGE}
# ssh looks its user up, and fails if it has no entry. libvirt0 brings GnuTLS, which the binary also calls.
# The CSI driver formats and grows volumes with e2fsprogs and xfsprogs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates e2fsprogs libvirt0 openssh-client xfsprogs \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin capi-libvirt
COPY --from=build /src/target/release/capi-libvirt /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["capi-libvirt"]
CMD ["manager"]
