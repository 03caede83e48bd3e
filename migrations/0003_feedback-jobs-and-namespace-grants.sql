ALTER TABLE oauth_clients ADD COLUMN IF NOT EXISTS allowed_namespaces text[] NOT NULL DEFAULT ARRAY['*'];
ALTER TABLE oauth_authorization_codes ADD COLUMN IF NOT EXISTS allowed_namespaces text[] NOT NULL DEFAULT ARRAY['*'];
ALTER TABLE oauth_tokens ADD COLUMN IF NOT EXISTS allowed_namespaces text[] NOT NULL DEFAULT ARRAY['*'];

CREATE TABLE IF NOT EXISTS atom_feedback (
    id bigserial PRIMARY KEY,
    atom_id uuid NOT NULL REFERENCES atoms ON DELETE CASCADE,
    signal smallint NOT NULL CHECK (signal BETWEEN -1 AND 1),
    reason text,
    source text NOT NULL DEFAULT 'explicit',
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX IF NOT EXISTS atom_feedback_atom_idx ON atom_feedback (atom_id, created_at DESC);

CREATE TABLE IF NOT EXISTS maintenance_jobs (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    job_type text NOT NULL,
    status text NOT NULL DEFAULT 'queued'
        CHECK (status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
    details jsonb NOT NULL DEFAULT '{}',
    result jsonb,
    error text,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz
);

CREATE INDEX IF NOT EXISTS maintenance_jobs_status_idx ON maintenance_jobs (status, created_at DESC);
