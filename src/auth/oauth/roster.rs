//! What the operator does with clients: lists them, changes their grants, and ends their access.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::{PgConnection, PgPool};

use crate::auth::{Grants, Namespaces};
use crate::db;

const MOST_LISTED: i64 = 100;

#[derive(sqlx::FromRow)]
pub struct Listed {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uris: Vec<String>,
    pub allowed_namespaces: Vec<String>,
    pub created_at: DateTime<Utc>,
    /// Those of its live tokens. Empty if it has none.
    pub scopes: Vec<String>,
}

/// Those with access come first, since anyone can register.
pub async fn clients(pool: &PgPool, grants: &Grants) -> anyhow::Result<Vec<Listed>> {
    grants.check_unrestricted()?;
    let listed = sqlx::query_as(
        "SELECT client_id, client_name, redirect_uris, allowed_namespaces, created_at, coalesce(live.scopes, '{}') AS scopes
         FROM oauth_clients LEFT JOIN (
             SELECT client_id, array_agg(DISTINCT scope) AS scopes FROM oauth_tokens, unnest(scopes) AS scope
             WHERE revoked_at IS NULL AND expires_at > now() GROUP BY client_id
         ) AS live USING (client_id)
         ORDER BY live.scopes IS NULL, created_at DESC LIMIT $1",
    );
    Ok(listed.bind(MOST_LISTED).fetch_all(pool).await?)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Regranted {
    client: Value,
    revoked_tokens: u64,
    removed_authorization_codes: u64,
}

/// Changes a client's namespaces, and ends what it holds under the old ones.
pub async fn set_namespaces(
    pool: &PgPool,
    grants: &Grants,
    id: &str,
    namespaces: &Namespaces,
) -> anyhow::Result<Regranted> {
    end_access(pool, grants, id, Some(namespaces)).await
}

/// Ends a client's tokens and codes. It needs the owner's consent to connect again.
pub async fn revoke_client(pool: &PgPool, grants: &Grants, id: &str) -> anyhow::Result<()> {
    end_access(pool, grants, id, None).await.map(drop)
}

async fn end_access(
    pool: &PgPool,
    grants: &Grants,
    id: &str,
    namespaces: Option<&Namespaces>,
) -> anyhow::Result<Regranted> {
    grants.check_operator()?;
    let mut transaction = db::begin(pool).await?;
    // The row's lock waits out a refresh that is under way, so that its new token is revoked too.
    let update = sqlx::query_as(
        "UPDATE oauth_clients SET allowed_namespaces = coalesce($2, allowed_namespaces) WHERE client_id = $1
         RETURNING client_name, allowed_namespaces",
    );
    let found: Option<(String, Vec<String>)> = update
        .bind(id)
        .bind(namespaces.map(Namespaces::patterns))
        .fetch_optional(&mut *transaction)
        .await?;
    let (name, patterns) = found.ok_or_else(|| anyhow::anyhow!("there is no OAuth client {id}"))?;
    let affected = async |connection: &mut PgConnection, statement: &'static str| {
        sqlx::query(statement)
            .bind(id)
            .execute(connection)
            .await
            .map(|done| done.rows_affected())
    };
    let regranted = Regranted {
        client: json!({"client_id": id, "client_name": name, "allowed_namespaces": patterns}),
        revoked_tokens: affected(&mut transaction, "UPDATE oauth_tokens SET revoked_at = now() WHERE client_id = $1 AND revoked_at IS NULL").await?,
        removed_authorization_codes: affected(&mut transaction, "DELETE FROM oauth_authorization_codes WHERE client_id = $1").await?,
    };
    transaction.commit().await?;
    Ok(regranted)
}
