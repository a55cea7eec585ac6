# Two images: `light` has no libtorch, and `full` adds it. docs/guides/docker.md describes both.
# The binaries and Python packages that one base builds run on the other, so both are one release.
ARG REROLL_RUST_IMAGE=rust:1.95.0-slim-bookworm
ARG REROLL_DEBIAN_IMAGE=debian:12.12-slim

FROM ${REROLL_RUST_IMAGE} AS tools
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ make python3-venv \
    && rm -rf /var/lib/apt/lists/*
# A certificate in PEM, for a proxy in front of PyPI and crates.io.
ARG EXTRA_CA
RUN if [ -n "$EXTRA_CA" ]; then \
        printf '%s\n' "$EXTRA_CA" >/usr/local/share/ca-certificates/extra.crt; \
        update-ca-certificates; \
    fi
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_NO_CACHE_DIR=1

FROM tools AS python-packages
ARG PYTHON_PACKAGES
RUN mkdir /packages && if [ -n "$PYTHON_PACKAGES" ]; then \
        python3 -m venv /tmp/venv && /tmp/venv/bin/pip install --target /packages $PYTHON_PACKAGES; \
    fi

# Later stages copy from this one, so an edit of setup.sh that leaves libtorch alone recompiles nothing.
FROM tools AS libtorch
ARG REROLL_CUDA=0
COPY ops/setup.sh /src/ops/
RUN XDG_CACHE_HOME=/tmp bash -euc 'source /src/ops/setup.sh; install_libtorch; install_cuda_libraries; \
    mkdir -p /opt/build/torch /opt/run/torch; \
    mv "$LIBTORCH"/include /opt/build/torch; \
    mv "$LIBTORCH"/lib /opt/run/torch; \
    [ ! -d "$LIBTORCH"/../nvidia ] || mv "$LIBTORCH"/../nvidia /opt/run; \
    rm -rf /tmp/reroll /opt/run/torch/lib/libtorch_python.so; \
    [ "$REROLL_CUDA" = 1 ] || rm -f /opt/run/torch/lib/libtorch_{cuda*,nvshmem}.so'

# The workspace with empty sources: it changes only when a manifest does.
FROM tools AS skeleton
WORKDIR /context
COPY . .
RUN find . -name Cargo.toml -exec install -D -m 644 {} /skeleton/{} \; \
    && cp Cargo.lock /skeleton \
    && echo 'fn main() {}' >/tmp/main.rs \
    && find . -name lib.rs -exec install -D -m 644 /dev/null /skeleton/{} \; \
    && find . \( -name main.rs -o -name build.rs -o -path ./src/torch.rs -o -path '*/benches/*.rs' \) \
        -exec install -D -m 644 /tmp/main.rs /skeleton/{} \;

FROM tools AS dependencies
COPY --from=libtorch /opt/build /opt/libtorch
COPY --from=libtorch /opt/run /opt/libtorch
ENV LIBTORCH=/opt/libtorch/torch
WORKDIR /src
COPY --from=skeleton /skeleton .
RUN cargo build --release --locked --workspace --no-default-features --features torch

# --workspace gives dependencies the same features with and without libtorch, so the second binary
# recompiles only the crates that have a `torch` feature. The sources may be older than the
# skeleton's build, hence the touch.
FROM dependencies AS build
COPY . .
RUN find . -path ./target -prune -o -name '*.rs' -exec touch {} + \
    && cargo build --release --locked --workspace --no-default-features \
    && install -D -s target/release/reroll /out/light/reroll \
    && cargo build --release --locked --workspace --no-default-features --features torch \
    && install -D -s target/release/reroll /out/full/reroll

FROM ${REROLL_DEBIAN_IMAGE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /tmp --no-create-home reroll \
    # A new volume takes this mode, so that any user can be chosen to run the stack.
    && install -d -m 1777 /work/output /models
COPY --from=python-packages /packages /usr/local/lib/python3.11/dist-packages
ENV HOME=/tmp HF_HOME=/models
WORKDIR /work
USER 1000:1000
# Always the light binary: the full one would load libtorch for every check.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["/usr/bin/reroll", "health", "127.0.0.1:9100"]
# tini reaps what graders and sandboxes leave behind.
ENTRYPOINT ["tini", "--", "reroll"]
CMD ["--help"]

FROM runtime AS light
COPY --from=build /out/light/reroll /usr/bin/

FROM runtime AS full
COPY --from=libtorch /opt/run /opt/libtorch
COPY --from=build /out/light/reroll /usr/bin/
COPY --from=build /out/full/reroll /usr/local/bin/
