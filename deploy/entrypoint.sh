#!/bin/bash
# Starts as root, and runs each program as its own user.
#   with-postgres   PostgreSQL on loopback, and `foundation serve`
#   postgres-only   PostgreSQL on the container's network, for Compose
#   anything else   that Foundation command, beside a running `with-postgres`
set -euo pipefail

program=${FOUNDATION_PROGRAM:-/usr/local/libexec/foundation}
run=${FOUNDATION_SOCKET_DIR:-/var/run/postgresql}
export PGDATA=${PGDATA:-/var/lib/postgresql/data/pgdata} PGPORT=${PGPORT:-5432}
export POSTGRES_USER=${POSTGRES_USER:-foundation} POSTGRES_DB=${POSTGRES_DB:-foundation}
as_postgres=(setpriv --reuid postgres --regid postgres --init-groups --no-new-privs)
as_foundation=(setpriv --reuid 10001 --regid 10001 --clear-groups --no-new-privs
    env -u POSTGRES_PASSWORD "HOME=${FOUNDRY_DATA_DIR:-/var/lib/foundation}")
database_pid='' server_pid=''

say() { echo "entrypoint: $*" >&2; }
fail() { say "$@"; exit 1; }
alive() { [[ $1 ]] && kill -0 "$1" 2>/dev/null; }
sql() { "${as_postgres[@]}" psql -XqAtw -v ON_ERROR_STOP=1 -h "$run" "$@"; }
escaped() { printf %s "$1" | od -An -v -tx1 | tr -d '\n' | tr ' ' %; }

# Foundation MCP kept its cluster at the volume's top under Compose, and otherwise in pgdata/.
open_cluster() {
    local other=$PGDATA/pgdata
    [[ $PGDATA != */pgdata ]] || other=${PGDATA%/pgdata}
    if [[ -s $other/PG_VERSION ]]; then
        if [[ -s $PGDATA/PG_VERSION ]]; then
            say "using the cluster in $PGDATA; set PGDATA to use the one in $other"
        else
            PGDATA=$other
        fi
    fi
    if [[ -s $PGDATA/PG_VERSION && $(<"$PGDATA/PG_VERSION") != 16 ]]; then
        fail "$PGDATA is from PostgreSQL $(<"$PGDATA/PG_VERSION"), not 16; back it up and restore it"
    fi
    mkdir -p "$PGDATA"
    # Some bind mounts refuse these changes and work without them.
    find "$PGDATA/" ! -user postgres -exec chown -h postgres: {} + || true
    chmod 700 "$PGDATA" || true
    if [[ ! -s $PGDATA/PG_VERSION ]]; then
        "${as_postgres[@]}" initdb --encoding=UTF8 --data-checksums \
            --auth-local=peer --auth-host=scram-sha-256 >&2
    fi
}

choose_password() {
    local file=$PGDATA/foundation.password
    [[ -z ${POSTGRES_PASSWORD:-} ]] || return 0
    if [[ ! -s $file ]]; then
        od -An -N24 -tx1 /dev/urandom | tr -d ' \n' | install -m 600 -o postgres /dev/stdin "$file"
        say "made a database password, kept in $file"
    fi
    export POSTGRES_PASSWORD
    POSTGRES_PASSWORD=$(<"$file")
}

# The access rules live outside the volume. They trust a socket that only PostgreSQL's user
# can reach, which is how a cluster with an unknown password is opened.
start_database() {
    install -d -m 700 -o postgres "$run"
    printf '%s\n' 'local all all trust' 'host all all all scram-sha-256' |
        install -m 600 -o postgres /dev/stdin "$run/hba.conf"
    "${as_postgres[@]}" postgres -c "listen_addresses=$1" -c "port=$PGPORT" \
        -c "hba_file=$run/hba.conf" -c "unix_socket_directories=$run" \
        -c unix_socket_permissions=0700 &
    database_pid=$!
    until pg_isready -q -h "$run" -U "$POSTGRES_USER" -d template1; do
        alive "$database_pid" || fail "PostgreSQL did not start"
        sleep 0.2
    done
}

find_superuser() {
    local name
    for name in "$POSTGRES_USER" postgres foundation; do
        if [[ $(sql -U "$name" -d template1 -c 'SHOW is_superuser' 2>/dev/null) == on ]]; then
            echo "$name"
            return
        fi
    done
    fail "found no superuser; set POSTGRES_USER to the name that made this volume"
}

prepare_database() {
    local superuser
    superuser=$(find_superuser)
    sql -U "$superuser" -d postgres <<'SQL'
\getenv role POSTGRES_USER
\getenv password POSTGRES_PASSWORD
\getenv database POSTGRES_DB
-- Keeps the password out of the log.
SET log_statement = none;
SET log_min_error_statement = panic;
SET password_encryption = 'scram-sha-256';
SELECT format('CREATE ROLE %I', :'role') WHERE :'role' NOT IN (SELECT rolname FROM pg_roles) \gexec
ALTER ROLE :"role" LOGIN PASSWORD :'password';
SELECT :'database' NOT IN (SELECT datname FROM pg_database) AS missing \gset
\if :missing
    \warn entrypoint: making a new, empty database named :database
    CREATE DATABASE :"database" OWNER :"role";
\endif
SQL
    # Foundation's role may not be allowed to add this extension.
    sql -U "$superuser" -d "$POSTGRES_DB" -c 'SET client_min_messages = warning' \
        -c 'CREATE EXTENSION IF NOT EXISTS vector'
}

# A URL left over from Compose names the host `db`, which here is this container.
choose_url() {
    local compose='^postgres(ql)?://([^/]*@)?db(:[0-9]+)?([/?]|$)'
    if [[ -z ${DATABASE_URL:-} || $DATABASE_URL =~ $compose ]]; then
        DATABASE_URL="postgresql://$(escaped "$POSTGRES_USER"):$(escaped "$POSTGRES_PASSWORD")"
        DATABASE_URL+="@127.0.0.1:$PGPORT/$(escaped "$POSTGRES_DB")"
    fi
    export DATABASE_URL
    printf %s "$DATABASE_URL" | install -m 600 /dev/stdin "$run/url"
}

# The server goes first, since it needs the database while it drains.
# shellcheck disable=SC2317,SC2329 # Called by the trap.
stop() {
    local status=$?
    trap '' TERM INT
    rm -f "$run/ready" "$run/url"
    if alive "$server_pid"; then
        kill -TERM "$server_pid" || true
        wait "$server_pid" || true
    fi
    # SIGINT is the fast, clean shutdown. A process that has only just started ignores it.
    while alive "$database_pid"; do
        kill -INT "$database_pid" 2>/dev/null || true
        sleep 0.2
    done
    exit "$status"
}

case ${1:-} in
with-postgres) listen=127.0.0.1 ;;
postgres-only) listen='*' ;;
*)
    [[ -s $run/url ]] || fail "run this as root, with \`docker exec\`, in the started container"
    DATABASE_URL=$(<"$run/url") exec "${as_foundation[@]}" "$program" "$@"
    ;;
esac

cd /
rm -f "$run/ready" "$run/url"
trap stop EXIT
trap 'exit 0' TERM INT
open_cluster
choose_password
start_database "$listen"
prepare_database
touch "$run/ready"
if [[ $1 == with-postgres ]]; then
    choose_url
    for folder in "${FOUNDRY_DATA_DIR:?}" "${FOUNDRY_CACHE_DIR:?}"; do
        install -d -m 700 -o 10001 -g 10001 "$folder"
    done
    "${as_foundation[@]}" "$program" serve &
    server_pid=$!
fi
wait -n || true
alive "$database_pid" || fail "PostgreSQL stopped"
fail "Foundation stopped"
