//! Which atoms a search may return. Applied exactly, before anything is scored.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::memory::atom::{Kind, Status};
use crate::memory::fields::{Tags, Time, Unit};
use crate::memory::index::{Entry, Shard};

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Filter {
    pub kinds: Vec<Kind>,
    /// Only atoms with at least one of these tags.
    pub tags_any: Tags,
    /// Only atoms with every one of these tags.
    pub tags_all: Tags,
    pub statuses: Vec<Status>,
    pub min_importance: Option<Unit>,
    pub min_confidence: Option<Unit>,
    pub created_after: Option<Time>,
    pub created_before: Option<Time>,
    pub include_expired: bool,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            kinds: Vec::new(),
            tags_any: Tags::default(),
            tags_all: Tags::default(),
            statuses: vec![Status::Active],
            min_importance: None,
            min_confidence: None,
            created_after: None,
            created_before: None,
            include_expired: false,
        }
    }
}

impl Filter {
    pub(in crate::memory) fn admits(&self, entry: &Entry, now: Time) -> bool {
        // Times are shown to the millisecond, and a bound copied from an atom must include it.
        let created = entry.created_at.0.timestamp_millis();
        (self.statuses.contains(&entry.status)
            || (self.statuses.is_empty() && entry.status == Status::Active))
            && (self.include_expired || entry.expires_at.is_none_or(|at| at > now))
            && (self.kinds.is_empty() || self.kinds.contains(&entry.kind))
            && (self.tags_any.is_empty()
                || self.tags_any.iter().any(|tag| entry.tags.contains(tag)))
            && self.tags_all.iter().all(|tag| entry.tags.contains(tag))
            && self
                .min_importance
                .is_none_or(|least| entry.importance >= *least)
            && self
                .min_confidence
                .is_none_or(|least| entry.confidence >= *least)
            && self
                .created_after
                .is_none_or(|at| created >= at.0.timestamp_millis())
            && self
                .created_before
                .is_none_or(|at| created <= at.0.timestamp_millis())
    }

    /// Whether each slot is admitted.
    pub(super) fn apply(&self, shard: &Shard, now: Time) -> Vec<bool> {
        let is_usual = *self == Self::default();
        let verdicts =
            (0..)
                .zip(&shard.glances)
                .map(|(slot, glance)| match is_usual && !glance.expires {
                    true => glance.status == Some(Status::Active),
                    false => shard
                        .entry(slot)
                        .is_some_and(|entry| self.admits(entry, now)),
                });
        verdicts.collect()
    }
}
