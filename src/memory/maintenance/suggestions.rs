//! Atoms that may deserve a review, more importance, or less. It changes nothing.

use serde::Serialize;
use uuid::Uuid;

use crate::auth::Grants;
use crate::memory::atom::Kind;
use crate::memory::fields::Namespace;
use crate::memory::{Memory, Result};

/// The importance at which a much-used atom needs no more.
pub const PROMOTED: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Advice {
    Review,
    Promote,
    Decay,
}

#[derive(Debug, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    #[serde(rename = "atomID")]
    pub id: Uuid,
    pub namespace: String,
    pub kind: Kind,
    pub content: String,
    pub summary: Option<String>,
    pub suggestion: Advice,
    /// From 0 to 1: how strong the case is.
    pub score: f64,
    pub importance: f64,
    pub confidence: f64,
    pub access_count: i64,
    pub feedback: f64,
    pub age_days: f64,
}

impl Memory {
    pub async fn lifecycle_suggestions(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
        limit: usize,
    ) -> Result<Vec<Suggestion>> {
        let scope = self.scope(grants, namespace).await?;
        self.accesses.flush().await;
        self.advice_on(&scope, None, limit).await
    }

    /// Of the atoms in `among`, or of all.
    pub(super) async fn advice_on(
        &self,
        scope: &Option<Vec<String>>,
        among: Option<&[Uuid]>,
        limit: usize,
    ) -> Result<Vec<Suggestion>> {
        let chosen = if among.is_some() {
            "id = ANY($3)"
        } else {
            "$3::uuid[] IS NULL"
        };
        let suggestions = sqlx::query_as(sqlx::AssertSqlSafe(format!(
            "SELECT id, namespace, kind, content, summary, importance, confidence, access_count, feedback, age_days, suggestion,
                 CASE suggestion WHEN 'review' THEN -feedback
                                 WHEN 'promote' THEN least(1, ln(1 + access_count::float8) / ln(101))
                                 ELSE least(1, age_days / 730) * (1 - importance) END AS score
             FROM atoms LEFT JOIN (
                 SELECT atom_id AS id, avg(signal)::float8 AS mean FROM atom_feedback
                 WHERE created_at > now() - interval '365 days' GROUP BY 1
             ) AS given USING (id),
             LATERAL (SELECT coalesce(mean, 0) AS feedback, date_part('epoch', now() - created_at) / 86400 AS age_days) AS facts,
             LATERAL (SELECT CASE
                 WHEN feedback <= -0.35 THEN 'review'
                 WHEN access_count >= 5 AND last_accessed_at > now() - interval '90 days' AND importance < {PROMOTED} THEN 'promote'
                 WHEN age_days >= 180 AND access_count <= 1 AND feedback <= 0 AND importance < 0.7 THEN 'decay'
             END AS suggestion) AS verdict
             WHERE {chosen} AND status = 'active' AND suggestion IS NOT NULL AND ($1::text[] IS NULL OR namespace = ANY($1))
             ORDER BY score DESC, id LIMIT $2"
        )));
        Ok(suggestions
            .bind(scope)
            .bind(limit as i64)
            .bind(among)
            .fetch_all(&self.pool)
            .await?)
    }
}
