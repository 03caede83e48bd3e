//! Looking at what is stored without a query: lists, an atom's history, and totals.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::atom::{Atom, Kind, Status, as_text};
use super::fields::{Namespace, Tags, namespace_or_all};
use super::{Memory, Result, store};
use crate::auth::Grants;
use crate::count::Count;
use crate::time::Time;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    #[default]
    Updated,
    Created,
    Importance,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Listing {
    /// Omit for every namespace.
    #[serde(default, deserialize_with = "namespace_or_all")]
    pub namespace: Option<Namespace>,
    #[serde(default)]
    pub kinds: Vec<Kind>,
    /// Only atoms with every one of these tags.
    #[serde(default)]
    pub tags: Tags,
    #[serde(default = "active")]
    pub statuses: Vec<Status>,
    #[serde(default)]
    pub limit: Count<1, 200, 50>,
    #[serde(default)]
    pub offset: Count<0, { i32::MAX as usize }, 0>,
    /// Highest or latest first.
    #[serde(default)]
    pub sort: Sort,
}

fn active() -> Vec<Status> {
    vec![Status::Active]
}

#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Event {
    #[serde(serialize_with = "as_text")]
    pub id: i64,
    pub operation: String,
    pub atom_id: Uuid,
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
}

/// What an atom was until `valid_until`.
#[derive(Debug, Serialize, Deserialize, sqlx::FromRow)]
pub struct Version {
    pub atom_id: Uuid,
    /// An imported version that has none takes its atom's.
    pub namespace: Option<String>,
    pub version: i32,
    pub content: String,
    pub summary: Option<String>,
    pub status: Status,
    pub expires_at: Option<Time>,
    pub valid_until: Time,
}

/// Both newest first.
#[derive(Debug, Serialize)]
pub struct History {
    pub events: Vec<Event>,
    pub versions: Vec<Version>,
}

#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Stats {
    namespace: Option<String>,
    total: i64,
    active: i64,
    resolved: i64,
    superseded: i64,
    deprecated: i64,
    archived: i64,
    deleted: i64,
    embedded: i64,
    expired: i64,
    average_importance: Option<f64>,
    average_confidence: Option<f64>,
    average_access_count: Option<f64>,
    oldest_created_at: Option<Time>,
    latest_updated_at: Option<Time>,
    #[sqlx(flatten)]
    feedback: FeedbackStats,
    #[sqlx(json)]
    kinds: Vec<KindCount>,
}

#[derive(Debug, Serialize, sqlx::FromRow)]
struct FeedbackStats {
    count: i64,
    average_signal: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct KindCount {
    kind: Kind,
    count: i64,
}

impl Memory {
    /// Expired atoms are included.
    pub async fn list(&self, grants: &Grants, listing: &Listing) -> Result<Vec<Atom>> {
        let order = match listing.sort {
            Sort::Updated => "updated_at DESC",
            Sort::Created => "created_at DESC",
            Sort::Importance => "importance DESC, updated_at DESC",
        };
        // Only ids are sorted, so that a deep offset does not carry whole rows.
        let ids = sqlx::query_scalar(AssertSqlSafe(format!(
            "SELECT id FROM atoms
             WHERE ($1::text[] IS NULL OR namespace = ANY($1)) AND (cardinality($2::text[]) = 0 OR kind = ANY($2))
                 AND tags @> $3 AND status = ANY($4)
             ORDER BY {order}, sequence DESC NULLS LAST, id LIMIT $5 OFFSET $6"
        )));
        let scope = self.scope(grants, listing.namespace.as_ref()).await?;
        let statuses = if listing.statuses.is_empty() {
            &active()
        } else {
            &listing.statuses
        };
        let ids = ids
            .bind(&scope)
            .bind(&listing.kinds)
            .bind(&*listing.tags)
            .bind(statuses);
        let ids: Vec<Uuid> = ids
            .bind(listing.limit.get() as i64)
            .bind(listing.offset.get() as i64)
            .fetch_all(&self.pool)
            .await?;
        let mut atoms = store::fetch(&self.pool, &ids).await?;
        atoms.retain(|atom| grants.namespaces.covers(&atom.namespace));
        Ok(atoms)
    }

    pub async fn history(
        &self,
        grants: &Grants,
        id: Uuid,
        limit: usize,
        detailed: bool,
    ) -> Result<History> {
        self.get(grants, id).await?;
        // Details can name other atoms, and a namespace that this one has left.
        let events = sqlx::query_as(
            "SELECT id, operation, atom_id, created_at,
                 CASE WHEN $3 AND $4 THEN details
                      WHEN $3 THEN details - '{namespace, to, oldAtomID, sourceAtomIDs, mergedInto}'::text[] END AS details
             FROM atom_events WHERE atom_id = $1 ORDER BY created_at DESC, id DESC LIMIT $2",
        );
        let events = events
            .bind(id)
            .bind(limit as i64)
            .bind(detailed)
            .bind(grants.namespaces.is_all());
        let versions = sqlx::query_as(
            "SELECT * FROM atom_versions WHERE atom_id = $1 ORDER BY valid_until DESC, id DESC LIMIT $2",
        );
        let mut versions: Vec<Version> = versions
            .bind(id)
            .bind(limit as i64)
            .fetch_all(&self.pool)
            .await?;
        versions.retain(|it| {
            it.namespace
                .as_ref()
                .is_some_and(|name| grants.namespaces.covers(name))
        });
        Ok(History {
            events: events.fetch_all(&self.pool).await?,
            versions,
        })
    }

    pub async fn stats(&self, grants: &Grants, namespace: Option<&Namespace>) -> Result<Stats> {
        let stats = sqlx::query_as(
            "WITH seen AS (
                 SELECT id, kind, status, embedding_model, expires_at, importance, confidence, access_count, created_at, updated_at
                 FROM atoms WHERE $1::text[] IS NULL OR namespace = ANY($1)
             )
             SELECT $2::text AS namespace, totals.*, feedback.*,
                 (SELECT coalesce(jsonb_agg(each ORDER BY count DESC, kind), '[]')
                  FROM (SELECT kind, count(*) FROM seen GROUP BY kind) AS each) AS kinds
             FROM (
                 SELECT count(*) AS total, count(*) FILTER (WHERE status = 'active') AS active,
                     count(*) FILTER (WHERE status = 'resolved') AS resolved,
                     count(*) FILTER (WHERE status = 'superseded') AS superseded,
                     count(*) FILTER (WHERE status = 'deprecated') AS deprecated,
                     count(*) FILTER (WHERE status = 'archived') AS archived,
                     count(*) FILTER (WHERE status = 'deleted') AS deleted,
                     count(embedding_model) AS embedded, count(*) FILTER (WHERE expires_at <= now()) AS expired,
                     avg(importance) AS average_importance, avg(confidence) AS average_confidence,
                     avg(access_count)::float8 AS average_access_count,
                     min(created_at) AS oldest_created_at, max(updated_at) AS latest_updated_at
                 FROM seen
             ) AS totals, (
                 SELECT count(*), avg(signal)::float8 AS average_signal FROM atom_feedback JOIN seen ON seen.id = atom_id
             ) AS feedback",
        );
        let stats = stats
            .bind(self.scope(grants, namespace).await?)
            .bind(namespace.map(|name| name.as_str()));
        Ok(stats.fetch_one(&self.pool).await?)
    }
}
