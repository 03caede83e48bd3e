//! Browser sessions, and the one-time links that begin them.
//!
//! A session stands for one key and has that key's present grants. It lives in PostgreSQL, so it
//! holds on every replica. Neither the token nor the key is stored.

use std::time::Duration;

use sqlx::PgPool;

use super::{Grants, Key, Keys};
use crate::{crypto, db};

pub const LINK_TERM: Duration = Duration::from_secs(5 * 60);
pub const SESSION_TERM: Duration = Duration::from_secs(14 * 24 * 3600);

pub struct Sessions<'a> {
    pub keys: &'a Keys,
    pub pool: &'a PgPool,
}

impl Sessions<'_> {
    pub async fn link(&self, key: &Key) -> sqlx::Result<String> {
        self.issue(key, true).await
    }

    pub async fn begin(&self, key: &Key) -> sqlx::Result<String> {
        self.issue(key, false).await
    }

    async fn issue(&self, key: &Key, is_link: bool) -> sqlx::Result<String> {
        let token = crypto::random_token(32);
        let insert = sqlx::query(
            "WITH expired AS (DELETE FROM console_sessions WHERE expires_at < now())
             INSERT INTO console_sessions VALUES ($1, $2, $3, now() + $4)",
        );
        insert
            .bind(crypto::sha256(&token))
            .bind(key.proof(&token))
            .bind(is_link)
            .bind(if is_link { LINK_TERM } else { SESSION_TERM })
            .execute(self.pool)
            .await?;
        Ok(token)
    }

    /// Trades a link's token for a session's. None if it is used, expired or unknown.
    pub async fn redeem(&self, link: &str) -> sqlx::Result<Option<String>> {
        let spend = sqlx::query_scalar(
            "DELETE FROM console_sessions WHERE token_hash = $1 AND is_link AND expires_at > now() RETURNING key_proof",
        );
        let proof: Option<[u8; 32]> = spend
            .bind(crypto::sha256(link))
            .fetch_optional(self.pool)
            .await?;
        match proof.and_then(|proof| self.keys.proven_by(link, proof)) {
            Some(key) => self.begin(key).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn grants_of(&self, token: &str) -> sqlx::Result<Option<Grants>> {
        let look = || {
            let live = sqlx::query_scalar(
                "SELECT key_proof FROM console_sessions WHERE token_hash = $1 AND NOT is_link AND expires_at > now()",
            );
            live.bind(crypto::sha256(token)).fetch_optional(self.pool)
        };
        let proof: Option<[u8; 32]> = db::outlasting_restart(look).await?;
        Ok(proof
            .and_then(|proof| self.keys.proven_by(token, proof))
            .map(|key| key.grants.clone()))
    }

    pub async fn end(&self, token: &str) -> sqlx::Result<()> {
        let delete = sqlx::query("DELETE FROM console_sessions WHERE token_hash = $1");
        delete
            .bind(crypto::sha256(token))
            .execute(self.pool)
            .await
            .map(drop)
    }
}
