-- A running job belongs to whoever holds its current term, until the lease runs out.
ALTER TABLE maintenance_jobs
    ADD COLUMN lease_term int NOT NULL DEFAULT 0,
    ADD COLUMN lease_expires_at timestamptz;

-- What each use of a generative model has spent on a UTC day.
CREATE TABLE model_budgets (
    account text NOT NULL,
    day date NOT NULL,
    calls bigint NOT NULL,
    estimated_input_tokens bigint NOT NULL,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (account, day)
);

-- The tokens that descend from one approval are a family, and are revoked together.
ALTER TABLE oauth_authorization_codes ADD COLUMN family uuid;
ALTER TABLE oauth_tokens
    ADD COLUMN family uuid,
    -- It was exchanged for a successor, so to present it again is a replay.
    ADD COLUMN rotated boolean NOT NULL DEFAULT false;
-- When a client's metadata document was last read.
ALTER TABLE oauth_clients ADD COLUMN fetched_at timestamptz;

-- Tokens from Foundation MCP 0.3 have no family, but a pair that was issued together shares its time.
CREATE FUNCTION foundation_token_family(family uuid, client_id text, created_at timestamptz) RETURNS uuid
LANGUAGE sql STABLE
RETURN coalesce(family, encode(substr(sha256(convert_to(client_id || extract(epoch FROM created_at), 'UTF8')), 1, 16), 'hex')::uuid);

CREATE TABLE oauth_login_failures (
    id bigserial PRIMARY KEY,
    peer text NOT NULL,
    client_id text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX oauth_login_failures_peer_idx ON oauth_login_failures (peer, created_at);

CREATE INDEX atom_versions_time_idx ON atom_versions (valid_until);

-- The next three tables serve namespaces that are too large for the resident index. They are
-- derived from atoms when first needed, and are empty otherwise.
CREATE TABLE indexed_namespaces (
    namespace text PRIMARY KEY,
    -- atom_terms is complete up to this revision and, within it, this atom.
    revision bigint NOT NULL DEFAULT -1,
    atom_id uuid NOT NULL DEFAULT 'ffffffff-ffff-ffff-ffff-ffffffffffff'
);

CREATE TABLE atom_terms (
    atom_id uuid PRIMARY KEY REFERENCES atoms ON DELETE CASCADE ON UPDATE CASCADE,
    namespace text NOT NULL,
    -- Hashes of the namespace with each term, so that one namespace's lists hold no other's atoms.
    terms bigint[] NOT NULL,
    thread bigint,
    created_at timestamptz NOT NULL,
    sequence bigint NOT NULL
);
CREATE INDEX atom_terms_gin ON atom_terms USING gin (terms) WITH (gin_pending_list_limit = 512);
CREATE INDEX atom_terms_namespace_idx ON atom_terms (namespace, atom_id);
CREATE INDEX atom_terms_thread_idx ON atom_terms (namespace, thread, created_at, sequence, atom_id)
    WHERE thread IS NOT NULL;

-- Words as they were written, to look for near misses.
CREATE TABLE namespace_words (
    namespace text NOT NULL,
    word text COLLATE "C" NOT NULL,
    -- An atom that holds it. Deleting that atom deletes the word, so none outlives a hard delete.
    atom_id uuid NOT NULL REFERENCES atoms ON DELETE CASCADE ON UPDATE CASCADE,
    PRIMARY KEY (namespace, word)
);
CREATE INDEX namespace_words_atom_idx ON namespace_words (atom_id);
