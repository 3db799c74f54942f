# Both bases are Debian. The runtime's release must be at least as new as the builder's.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# jemalloc is built with make.
RUN command -v make || { apt-get update && apt-get install --yes --no-install-recommends make; }
WORKDIR /source
COPY . .
# `tuned` takes twice as long to build, and serves faster. See docs/performance.md.
ARG BUILD=release
RUN case "$BUILD" in \
      release) cargo build --release --locked --target-dir target ;; \
      tuned) apt-get update \
        && apt-get install --yes --no-install-recommends python3 wrk \
        && { command -v llvm-profdata || rustup component add llvm-tools; } \
        && CARGO_TARGET_DIR=target tests/bench/tune ;; \
      *) echo "BUILD must be release or tuned" >&2 && exit 1 ;; \
    esac \
    && mv "target/$BUILD/remora" remora

FROM ${RUNTIME_IMAGE}
RUN if [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends ca-certificates \
      && rm -rf /var/lib/apt/lists/*; \
    fi
# A new named volume takes its owner and mode from the folder that it covers.
RUN groupadd --gid 10001 remora \
    && useradd --uid 10001 --gid remora --create-home --shell /usr/sbin/nologin remora \
    && install -d -o remora -g remora -m 0700 /var/lib/remora \
    && install -d /etc/remora
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/remora/
COPY --from=build /source/remora /usr/local/bin/remora

ENV REMORA_CONFIG=/etc/remora/remora.yaml \
    REMORA_STATE_DIR=/var/lib/remora
USER 10001:10001
WORKDIR /etc/remora
VOLUME /var/lib/remora
EXPOSE 8090
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["remora", "healthcheck"]
ENTRYPOINT ["remora"]
CMD ["serve", "--listen", "0.0.0.0:8090"]
