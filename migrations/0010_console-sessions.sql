-- Browsers that are signed in to the console, and the one-time links that sign them in.
-- A restore runs this too, since a backup by a program that predates the table lacks it.
CREATE TABLE IF NOT EXISTS console_sessions (
    token_hash bytea PRIMARY KEY,
    -- A hash of the token with the key that it stands for, so that replacing a key ends its sessions.
    key_proof bytea NOT NULL,
    is_link boolean NOT NULL,
    expires_at timestamptz NOT NULL
);
