//! Looking at what is stored without a query: lists, an atom's history, and totals.

use std::cmp::Reverse;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::atom::{Atom, Kind, Status, as_text};
use super::fields::{Namespace, Tags, namespace_or_all};
use super::index::{self, Entry, Shard, Slot};
use super::rank::Filter;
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

impl Sort {
    /// The least comes first.
    fn key(self, entry: &Entry) -> (Reverse<(u64, Time, i64)>, Uuid) {
        let (importance, time) = match self {
            Self::Updated => (0.0, entry.updated_at),
            Self::Created => (0.0, entry.created_at),
            Self::Importance => (entry.importance.abs(), entry.updated_at),
        };
        (
            Reverse((importance.to_bits(), time, entry.sequence)),
            entry.id,
        )
    }
}

fn stretch(
    shards: &[&Shard],
    filter: &Filter,
    sort: Sort,
    places: Range<usize>,
) -> (Vec<Uuid>, Option<usize>) {
    let (mut kept, mut bar, mut total) = (Vec::new(), None, 0);
    for (shard, weights) in shards.iter().zip(filter.weigh(shards, Time::now())) {
        // Later slots mostly come first, so from that end few atoms pass the bar.
        let slots = (0..weights.len()).rev().filter(|slot| weights[*slot] > 0.0);
        for key in slots
            .filter_map(|slot| shard.entry(slot as Slot))
            .map(|entry| sort.key(entry))
        {
            total += 1;
            kept.extend(Some(key).filter(|key| bar.is_none_or(|bar| *key < bar)));
            if kept.len() > 2 * places.end {
                bar = Some(*kept.select_nth_unstable(places.end).1);
                kept.truncate(places.end);
            }
        }
    }
    if kept.len() > places.start {
        kept.select_nth_unstable(places.start);
    }
    let mut wanted = kept.split_off(places.start.min(kept.len()));
    if wanted.len() > places.len() {
        wanted.select_nth_unstable(places.len());
        wanted.truncate(places.len());
    }
    wanted.sort_unstable();
    (wanted.into_iter().map(|(_, id)| id).collect(), Some(total))
}

impl Memory {
    /// Expired atoms are included.
    pub async fn list(&self, grants: &Grants, listing: &Listing) -> Result<Vec<Atom>> {
        let filter = Filter {
            kinds: listing.kinds.clone(),
            tags_all: listing.tags.clone(),
            statuses: listing.statuses.clone(),
            include_expired: true,
            ..Filter::default()
        };
        let places = listing.offset.get()..listing.offset.get() + listing.limit.get();
        let (ids, _) = self
            .listed(
                grants,
                listing.namespace.as_ref(),
                filter,
                listing.sort,
                places,
            )
            .await?;
        self.granted(grants, &ids).await
    }

    /// Less any that has been moved out of the caller's reach meanwhile.
    pub(super) async fn granted(&self, grants: &Grants, ids: &[Uuid]) -> Result<Vec<Atom>> {
        let mut atoms = store::fetch(&self.pool, ids).await?;
        atoms.retain(|atom| grants.namespaces.covers(&atom.namespace));
        Ok(atoms)
    }

    /// A stretch of the atoms that pass the filter. From the resident index if that holds them all, and then with their count.
    pub(super) async fn listed(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
        filter: Filter,
        sort: Sort,
        places: Range<usize>,
    ) -> Result<(Vec<Uuid>, Option<usize>)> {
        match self.index.refresh_if_resident(grants, namespace).await? {
            Some(index) => {
                index
                    .read(move |shards| stretch(shards, &filter, sort, places))
                    .await
            }
            None => Ok((
                index::listed(
                    &self.pool,
                    self.scope(grants, namespace).await?,
                    &filter,
                    sort,
                    places,
                )
                .await?,
                None,
            )),
        }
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
            "WITH groups AS (
                 SELECT kind, status, count(*) AS atoms, count(embedding_model) AS embedded,
                     count(*) FILTER (WHERE expires_at <= now()) AS expired,
                     sum(importance) AS importance, sum(confidence) AS confidence, sum(access_count::float8) AS accesses,
                     min(created_at) AS oldest, max(updated_at) AS latest
                 FROM atoms WHERE $1::text[] IS NULL OR namespace = ANY($1) GROUP BY kind, status
             )
             SELECT $2::text AS namespace, totals.*, feedback.*,
                 (SELECT coalesce(jsonb_agg(each ORDER BY count DESC, kind), '[]')
                  FROM (SELECT kind, sum(atoms) AS count FROM groups GROUP BY kind) AS each) AS kinds
             FROM (
                 SELECT coalesce(sum(atoms), 0)::bigint AS total,
                     coalesce(sum(atoms) FILTER (WHERE status = 'active'), 0)::bigint AS active,
                     coalesce(sum(atoms) FILTER (WHERE status = 'resolved'), 0)::bigint AS resolved,
                     coalesce(sum(atoms) FILTER (WHERE status = 'superseded'), 0)::bigint AS superseded,
                     coalesce(sum(atoms) FILTER (WHERE status = 'deprecated'), 0)::bigint AS deprecated,
                     coalesce(sum(atoms) FILTER (WHERE status = 'archived'), 0)::bigint AS archived,
                     coalesce(sum(atoms) FILTER (WHERE status = 'deleted'), 0)::bigint AS deleted,
                     coalesce(sum(embedded), 0)::bigint AS embedded, coalesce(sum(expired), 0)::bigint AS expired,
                     sum(importance) / sum(atoms) AS average_importance, sum(confidence) / sum(atoms) AS average_confidence,
                     sum(accesses) / sum(atoms) AS average_access_count,
                     min(oldest) AS oldest_created_at, max(latest) AS latest_updated_at
                 FROM groups
             ) AS totals, (
                 SELECT count(*), avg(signal)::float8 AS average_signal FROM atom_feedback JOIN atoms ON atoms.id = atom_id
                 WHERE $1::text[] IS NULL OR atoms.namespace = ANY($1)
             ) AS feedback",
        );
        let stats = stats
            .bind(self.scope(grants, namespace).await?)
            .bind(namespace.map(|name| name.as_str()));
        Ok(stats.fetch_one(&self.pool).await?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_stretch_is_that_of_the_whole_sorted_list(importances in prop::collection::vec(0..4u8, 0..80), start in 0..90usize, length in 1..9usize) {
            let mut shard = Shard::default();
            for (at, importance) in (0..).zip(&importances) {
                let mut entry = Entry::sample(at, "note");
                entry.importance = f64::from(*importance) / 4.0;
                shard.insert(entry, None);
            }
            let mut all = Vec::from_iter((0..importances.len()).rev());
            all.sort_by_key(|at| Reverse(importances[*at]));
            let expected = all.into_iter().skip(start).take(length).map(|at| Uuid::from_u128(at as u128)).collect();
            prop_assert_eq!(stretch(&[&shard], &Filter::default(), Sort::Importance, start..start + length), (expected, Some(importances.len())));
        }
    }
}
