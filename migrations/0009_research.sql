CREATE TABLE research_jobs (
    id text PRIMARY KEY,
    -- The OAuth client that started it, or null for the admin key and the terminal.
    creator text,
    request jsonb NOT NULL,
    status text NOT NULL DEFAULT 'queued'
        CHECK (status IN ('queued', 'running', 'completed', 'failed', 'timed_out', 'cancelled')),
    progress jsonb NOT NULL DEFAULT '{}',
    report jsonb,
    error text,
    lease_term int NOT NULL DEFAULT 0,
    lease_expires_at timestamptz,
    -- Claims since the last checkpoint. A job that ends every process that takes it is given up.
    fruitless_claims int NOT NULL DEFAULT 0,
    -- Each has the whole time and token allowance again.
    continuations int NOT NULL DEFAULT 0,
    -- Time under a live holder since the last start or continuation.
    elapsed_ms bigint NOT NULL DEFAULT 0,
    status_checks bigint NOT NULL DEFAULT 0,
    heartbeat_at timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX research_jobs_open_idx ON research_jobs (created_at) WHERE status IN ('queued', 'running');

-- The result of each search and model call, under a hash of what was asked. A job resumes by
-- running again from the start, and finding its answers here.
CREATE TABLE research_steps (
    job_id text NOT NULL REFERENCES research_jobs ON DELETE CASCADE,
    key text NOT NULL,
    result jsonb NOT NULL,
    failed boolean NOT NULL,
    PRIMARY KEY (job_id, key)
);

CREATE TABLE research_sources (
    job_id text NOT NULL REFERENCES research_jobs ON DELETE CASCADE,
    -- What a citation calls it.
    number int NOT NULL,
    details jsonb NOT NULL,
    -- The canonical text, which locators count in.
    text text NOT NULL,
    PRIMARY KEY (job_id, number)
);
