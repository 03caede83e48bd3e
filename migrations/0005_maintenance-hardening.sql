UPDATE maintenance_jobs
SET status = 'failed', finished_at = now(), error = coalesce(error, 'Interrupted by a restart')
WHERE status = 'running';

CREATE INDEX IF NOT EXISTS oauth_tokens_active_idx ON oauth_tokens (expires_at) WHERE revoked_at IS NULL;
CREATE INDEX IF NOT EXISTS oauth_codes_unused_idx ON oauth_authorization_codes (expires_at) WHERE used_at IS NULL;
