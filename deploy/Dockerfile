# Build from the repository's root. The targets are `app` (the default) and `single`.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin foundation \
    && install -s target/release/foundation /foundation

# Bookworm, as in Foundation MCP's images: another C library may sort indexed text differently.
FROM pgvector/pgvector:pg16-bookworm AS single
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/foundation foundation \
    && install -d -o foundation -g foundation -m 700 /var/lib/foundation /var/cache/foundation
COPY --from=build /foundation /usr/local/libexec/foundation
# Under this name, so that `docker exec … foundation backup` finds the database.
COPY --chmod=755 deploy/entrypoint.sh /usr/local/bin/foundation
ENV HOST=0.0.0.0 \
    MCP_TRANSPORT=http \
    FOUNDRY_DATA_DIR=/var/lib/foundation \
    FOUNDRY_CACHE_DIR=/var/cache/foundation \
    FOUNDRY_POSTGRES_BIN_DIR=/usr/lib/postgresql/16/bin \
    PGDATA=/var/lib/postgresql/data/pgdata
VOLUME ["/var/lib/postgresql/data", "/var/lib/foundation", "/var/cache/foundation"]
EXPOSE 8787
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD curl -fsS --noproxy '*' "http://127.0.0.1:${PORT:-8787}/ready" || exit 1
ENTRYPOINT ["foundation"]
CMD ["with-postgres"]

FROM debian:bookworm-slim AS app
# Bookworm's own client is version 15, which cannot dump a version 16 server.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl postgresql-common \
    && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
    && apt-get install -y --no-install-recommends postgresql-client-16 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/foundation foundation \
    && install -d -o foundation -g foundation -m 700 /var/lib/foundation /var/cache/foundation
COPY --from=build /foundation /usr/local/bin/foundation
ENV HOST=0.0.0.0 \
    MCP_TRANSPORT=http \
    FOUNDRY_DATA_DIR=/var/lib/foundation \
    FOUNDRY_CACHE_DIR=/var/cache/foundation
USER 10001:10001
WORKDIR /var/lib/foundation
VOLUME ["/var/lib/foundation", "/var/cache/foundation"]
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD curl -fsS --noproxy '*' "http://127.0.0.1:${PORT:-8787}/ready" || exit 1
ENTRYPOINT ["foundation"]
CMD ["serve"]
