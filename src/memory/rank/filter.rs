//! Which atoms a search may return. Applied exactly, before anything is scored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::memory::atom::{Kind, Status};
use crate::memory::fields::{Tags, Unit};
use crate::memory::index::{Entry, Shard};
use crate::text::dates::{self, Period};
use crate::time::{Time, moment};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// Answer from what was current at this time.
    #[serde(deserialize_with = "moment")]
    pub as_of: Option<Time>,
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
            as_of: None,
        }
    }
}

impl Filter {
    /// The moment that the search looks out from.
    pub(in crate::memory) fn now(&self) -> Time {
        self.as_of.unwrap_or_else(Time::now)
    }

    pub(in crate::memory) fn period_in(&self, query: &str) -> Option<Period> {
        dates::period_in(query, self.now().0.date_naive())
    }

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
            && self.as_of.is_none_or(|at| entry.created_at <= at)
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

    /// For each slot of each shard, how many atoms it stands for: 0 if it is not admitted.
    pub(in crate::memory) fn weigh(&self, shards: &[&Shard], now: Time) -> Vec<Vec<f32>> {
        let is_usual = *self == Self::default();
        let earlier: Vec<&&Shard> = shards.iter().filter(|shard| shard.is_past).collect();
        let weigh = |shard: &&Shard| {
            let verdicts =
                (0..)
                    .zip(&shard.glances)
                    .map(|(slot, glance)| match is_usual && !glance.expires {
                        true => glance.status == Some(Status::Active),
                        false => shard
                            .entry(slot)
                            .is_some_and(|entry| self.admits(entry, now)),
                    });
            let mut weights: Vec<f32> = verdicts.map(f32::from).collect();
            if let Some(sampling) = &shard.sampling {
                sampling
                    .sampled
                    .iter()
                    .filter_map(|id| shard.slot_of(*id))
                    .for_each(|slot| weights[slot as usize] *= sampling.weight);
            }
            let overlays = earlier
                .iter()
                .filter(|past| !shard.is_past && past.namespace == shard.namespace);
            let outdone = overlays
                .flat_map(|past| past.entries())
                .filter_map(|entry| shard.slot_of(entry.id));
            outdone.for_each(|slot| weights[slot as usize] = 0.0);
            weights
        };
        shards.iter().map(weigh).collect()
    }
}
