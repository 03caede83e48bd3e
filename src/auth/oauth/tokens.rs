//! Tokens: issuing, rotating, checking and revoking them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use super::{Flow, OFFLINE, READ, RESEARCH, Refusal, WRITE, clients, known_scopes};
use crate::auth::{Grants, Namespaces};
use crate::{crypto, db};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenRequest {
    grant_type: String,
    client_id: String,
    resource: String,
    code: String,
    redirect_uri: String,
    code_verifier: String,
    refresh_token: String,
    scope: String,
}

#[derive(Serialize)]
pub struct Tokens {
    access_token: String,
    token_type: &'static str,
    expires_in: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token: Option<String>,
    scope: String,
}

/// A code or a refresh token, as it was before this request used it.
#[derive(sqlx::FromRow)]
struct Presented {
    family: Uuid,
    scopes: Vec<String>,
    resource: String,
    allowed_namespaces: Vec<String>,
    is_spent: bool,
    is_expired: bool,
}

impl Flow<'_> {
    pub async fn exchange(&self, request: TokenRequest) -> Result<Tokens, Refusal> {
        if !request.resource.is_empty() && !self.authority.is_our_resource(&request.resource) {
            return Err(Refusal::Grant("resource is not this server"));
        }
        let mut transaction = db::begin(self.pool).await?;
        let client = clients::find(&mut transaction, &request.client_id)
            .await?
            .ok_or(Refusal::UnknownClient)?;
        let presented = match request.grant_type.as_str() {
            "authorization_code" => spend_code(&mut transaction, &request).await?,
            "refresh_token" => spend_refresh_token(&mut transaction, &request).await?,
            _ => {
                return Err(Refusal::Grant(
                    "grant_type must be authorization_code or refresh_token",
                ));
            }
        };
        let presented = presented.ok_or(Refusal::Grant(
            "The code or token is unknown, or does not match this request",
        ))?;
        if presented.is_spent {
            // Two parties have held it, and there is no telling which one is the thief.
            revoke_family(&mut transaction, &client.client_id, presented.family).await?;
            transaction.commit().await?;
            return Err(Refusal::Grant(
                "The code or token was already used or revoked",
            ));
        }
        if presented.is_expired || presented.resource != self.authority.resource {
            return Err(Refusal::Grant("The code or token has expired"));
        }
        let held = |scope: &str| {
            presented
                .scopes
                .iter()
                .any(|it| it == scope || (scope == READ && it == WRITE))
        };
        let asked =
            Some(known_scopes(&request.scope)).filter(|it| it.iter().any(|scope| scope != OFFLINE));
        let scopes = asked
            .filter(|_| request.grant_type == "refresh_token")
            .unwrap_or_else(|| presented.scopes.clone());
        if !scopes.iter().all(|scope| held(scope)) {
            return Err(Refusal::Grant("scope goes beyond what was approved"));
        }

        let settings = &self.authority.settings;
        let refreshes = held(OFFLINE) && client.grant_types.iter().any(|it| it == "refresh_token");
        let tokens = Tokens {
            access_token: crypto::random_token(32),
            token_type: "Bearer",
            expires_in: settings.access_token_ttl_seconds,
            refresh_token: refreshes.then(|| crypto::random_token(48)),
            scope: scopes.join(" "),
        };
        let access = (
            "access",
            &tokens.access_token,
            &scopes,
            settings.access_token_ttl_seconds,
        );
        let refresh = tokens.refresh_token.as_ref().map(|token| {
            (
                "refresh",
                token,
                &presented.scopes,
                settings.refresh_token_ttl_seconds,
            )
        });
        for (kind, token, scopes, seconds) in std::iter::once(access).chain(refresh) {
            sqlx::query(
                "INSERT INTO oauth_tokens (token_hash, token_type, client_id, scopes, resource, allowed_namespaces, family, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, now() + make_interval(secs => $8))",
            )
            .bind(crypto::sha256_hex(token))
            .bind(kind)
            .bind(&client.client_id)
            .bind(scopes)
            .bind(&presented.resource)
            .bind(&presented.allowed_namespaces)
            .bind(presented.family)
            .bind(f64::from(seconds))
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await?;
        Ok(tokens)
    }

    /// Ends an access token alone, or a refresh token with its whole family.
    pub async fn revoke(&self, token: &str) -> Result<(), Refusal> {
        let (hash, mut transaction) = (crypto::sha256_hex(token), db::begin(self.pool).await?);
        let found = sqlx::query_as(
            "SELECT client_id, token_type = 'refresh', foundation_token_family(family, client_id, created_at)
             FROM oauth_tokens WHERE token_hash = $1::bpchar",
        );
        let found: Option<(String, bool, Uuid)> =
            found.bind(&hash).fetch_optional(&mut *transaction).await?;
        let Some((client_id, is_refresh, family)) = found else {
            return Ok(());
        };
        clients::find(&mut transaction, &client_id).await?;
        if is_refresh {
            revoke_family(&mut transaction, &client_id, family).await?;
        } else {
            let revoke = sqlx::query(
                "UPDATE oauth_tokens SET revoked_at = coalesce(revoked_at, now()) WHERE token_hash = $1::bpchar",
            );
            revoke.bind(&hash).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// What a live access token for this server may do.
    pub async fn grants_of(&self, token: &str) -> sqlx::Result<Option<Grants>> {
        let look = || {
            let live = sqlx::query_as(
                "SELECT scopes, allowed_namespaces, client_id FROM oauth_tokens
                 WHERE token_hash = $1::bpchar AND token_type = 'access' AND resource = $2
                     AND revoked_at IS NULL AND expires_at > now()",
            );
            live.bind(crypto::sha256_hex(token))
                .bind(&self.authority.resource)
                .fetch_optional(self.pool)
        };
        let found: Option<(Vec<String>, Vec<String>, String)> =
            db::outlasting_restart(look).await?;
        Ok(found.map(|(scopes, patterns, client)| {
            let has = |scope: &str| scopes.iter().any(|it| it == scope);
            // A token for research alone reaches no memory.
            let readable = if has(READ) || has(WRITE) {
                &patterns[..]
            } else {
                &[]
            };
            Grants {
                may_write: has(WRITE),
                may_research: has(RESEARCH),
                may_change: false,
                namespaces: Namespaces::stored(readable),
                client: Some(client),
            }
        }))
    }
}

async fn spend_code(
    connection: &mut PgConnection,
    request: &TokenRequest,
) -> sqlx::Result<Option<Presented>> {
    sqlx::query_as(
        "UPDATE oauth_authorization_codes AS code
         SET used_at = coalesce(before.used_at, now()), family = coalesce(before.family, gen_random_uuid())
         FROM oauth_authorization_codes AS before
         WHERE code.code_hash = $1::bpchar AND before.code_hash = code.code_hash
             AND code.client_id = $2 AND code.redirect_uri = $3 AND code.code_challenge = $4
         RETURNING code.family, code.scopes, code.resource, code.allowed_namespaces,
             before.used_at IS NOT NULL AS is_spent, code.expires_at <= now() AS is_expired",
    )
    .bind(crypto::sha256_hex(&request.code))
    .bind(&request.client_id)
    .bind(request.redirect_uri.replace('\0', " "))
    .bind(BASE64_URL_SAFE_NO_PAD.encode(crypto::sha256(&request.code_verifier)))
    .fetch_optional(connection)
    .await
}

async fn spend_refresh_token(
    connection: &mut PgConnection,
    request: &TokenRequest,
) -> sqlx::Result<Option<Presented>> {
    sqlx::query_as(
        "UPDATE oauth_tokens AS token SET revoked_at = coalesce(before.revoked_at, now()), rotated = true
         FROM oauth_tokens AS before
         WHERE token.token_hash = $1::bpchar AND before.token_hash = token.token_hash
             AND token.client_id = $2 AND token.token_type = 'refresh'
         RETURNING foundation_token_family(token.family, token.client_id, token.created_at) AS family,
             token.scopes, token.resource, token.allowed_namespaces,
             before.revoked_at IS NOT NULL AS is_spent, token.expires_at <= now() AS is_expired",
    )
    .bind(crypto::sha256_hex(&request.refresh_token))
    .bind(&request.client_id)
    .fetch_optional(connection)
    .await
}

async fn revoke_family(
    connection: &mut PgConnection,
    client_id: &str,
    family: Uuid,
) -> sqlx::Result<()> {
    let revoke = sqlx::query(
        "UPDATE oauth_tokens SET revoked_at = now()
         WHERE client_id = $1 AND revoked_at IS NULL AND foundation_token_family(family, client_id, created_at) = $2",
    );
    revoke
        .bind(client_id)
        .bind(family)
        .execute(connection)
        .await
        .map(drop)
}

#[derive(Serialize, sqlx::FromRow)]
pub struct Cleaned {
    codes: i64,
    tokens: i64,
}

/// Deletes what can no longer be used. A rotated token stays until it expires, to expose a replay.
pub async fn clean_up(pool: &PgPool) -> sqlx::Result<Cleaned> {
    sqlx::query_as(
        "WITH codes AS (DELETE FROM oauth_authorization_codes WHERE expires_at < now() - interval '1 hour' RETURNING 1),
         tokens AS (
             DELETE FROM oauth_tokens
             WHERE expires_at < now() - interval '1 day' OR (revoked_at < now() - interval '1 day' AND NOT rotated)
             RETURNING 1
         ),
         failures AS (DELETE FROM oauth_login_failures WHERE created_at < now() - interval '1 hour')
         SELECT (SELECT count(*) FROM codes) AS codes, (SELECT count(*) FROM tokens) AS tokens",
    )
    .fetch_one(pool)
    .await
}
