CREATE TABLE oauth_clients (
    client_id text PRIMARY KEY,
    client_name text NOT NULL,
    redirect_uris text[] NOT NULL,
    grant_types text[] NOT NULL DEFAULT ARRAY['authorization_code', 'refresh_token'],
    response_types text[] NOT NULL DEFAULT ARRAY['code'],
    token_endpoint_auth_method text NOT NULL DEFAULT 'none',
    created_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT oauth_clients_auth_method_check CHECK (token_endpoint_auth_method = 'none')
);

CREATE TABLE oauth_authorization_codes (
    code_hash char(64) PRIMARY KEY,
    client_id text NOT NULL REFERENCES oauth_clients ON DELETE CASCADE,
    redirect_uri text NOT NULL,
    code_challenge text NOT NULL,
    scopes text[] NOT NULL,
    resource text NOT NULL,
    expires_at timestamptz NOT NULL,
    used_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX oauth_authorization_codes_expiry_idx ON oauth_authorization_codes (expires_at);

CREATE TABLE oauth_tokens (
    token_hash char(64) PRIMARY KEY,
    token_type text NOT NULL,
    client_id text NOT NULL REFERENCES oauth_clients ON DELETE CASCADE,
    scopes text[] NOT NULL,
    resource text NOT NULL,
    expires_at timestamptz NOT NULL,
    revoked_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT oauth_tokens_type_check CHECK (token_type IN ('access', 'refresh'))
);

CREATE INDEX oauth_tokens_client_idx ON oauth_tokens (client_id, token_type);
CREATE INDEX oauth_tokens_expiry_idx ON oauth_tokens (expires_at);
