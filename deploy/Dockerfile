# From the repository's root, with BuildKit: docker build -f deploy/Dockerfile -t context-proxy:0.1.0 .

# Not the slim image, which lacks the make that jemalloc needs.
FROM rust:1.95-bookworm AS build
WORKDIR /source
# Dockerfile.dockerignore lists what this copies.
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --profile dist --locked --bin context-proxy \
    && install target/dist/context-proxy /context-proxy

# glibc, libgcc and the CA roots, and no shell. It must be the builder's Debian release or a later one.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /context-proxy /usr/local/bin/context-proxy
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# Every command reads ./proxy.toml by default.
WORKDIR /etc/context-proxy
EXPOSE 18700 18701
# Without this, Docker takes a reload's SIGHUP for a stop, and no longer restarts the container.
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/local/bin/context-proxy"]
CMD ["serve"]
