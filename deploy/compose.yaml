name: foundation

x-database: &database
  POSTGRES_DB: ${POSTGRES_DB:-foundation}
  POSTGRES_USER: ${POSTGRES_USER:-foundation}
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

services:
  foundation:
    image: foundation:0.4.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: app
    env_file:
      - path: .env
        required: false
    environment:
      # The password travels apart from the URL, where it would need escaping.
      DATABASE_URL: postgresql://${POSTGRES_USER:-foundation}@db:5432/${POSTGRES_DB:-foundation}
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      MCP_TRANSPORT: http
      MCP_TOOL_PROFILE: ${MCP_TOOL_PROFILE:-balanced}
      HOST: 0.0.0.0
      PORT: "8787"
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${PORT:-8787}:8787
    networks: [default, database]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - state:/var/lib/foundation
      - cache:/var/cache/foundation
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      db:
        condition: service_healthy

  db:
    image: pgvector/pgvector:pg16-bookworm
    # The image's own entrypoint cannot open a single-container volume, or reset a password.
    entrypoint: [bash, /entrypoint.sh, postgres-only]
    environment: *database
    networks: [database]
    volumes:
      - ./data:/var/lib/postgresql/data
      - ./entrypoint.sh:/entrypoint.sh:ro
    shm_size: 256mb
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test: test -e /var/run/postgresql/ready && pg_isready -q -U "$$POSTGRES_USER" -d "$$POSTGRES_DB"
      interval: 5s
      timeout: 5s
      start_period: 120s

networks:
  database:
    internal: true

volumes:
  state:
  cache:
