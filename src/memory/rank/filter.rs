//! Which atoms a search may return. Applied exactly, before anything is scored.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::memory::atom::{Kind, Status};
use crate::memory::fields::{Tags, Unit};
use crate::memory::index::{Entry, Outline, Shard, Slot};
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
        self.sieve()(&Outline::of(entry)) && self.admits_rest(entry, now)
    }

    /// Judges all that an outline can tell.
    fn sieve(&self) -> impl Fn(&Outline) -> bool + use<> {
        let statuses = if self.statuses.is_empty() {
            &[Status::Active]
        } else {
            &self.statuses[..]
        };
        let statuses = statuses
            .iter()
            .fold(0u32, |bits, it| bits | 1 << *it as u32);
        let kinds = if self.kinds.is_empty() {
            Kind::VARIANTS
        } else {
            &self.kinds[..]
        };
        let kinds = kinds.iter().fold(0u32, |bits, it| bits | 1 << *it as u32);
        let (any, all) = (
            Outline::bits_of(&self.tags_any),
            Outline::bits_of(&self.tags_all),
        );
        let millisecond = |time: Time| time.0.timestamp_millis();
        let last = self.created_before.into_iter().chain(self.as_of).min();
        let created =
            self.created_after.map_or(i64::MIN, millisecond)..=last.map_or(i64::MAX, millisecond);
        move |it| {
            it.status
                .is_some_and(|status| statuses >> status as u32 & 1 == 1)
                & (kinds >> it.kind as u32 & 1 == 1)
                & (any == 0 || it.tag_bits & any != 0)
                & (it.tag_bits & all == all)
                & created.contains(&it.created_millisecond)
        }
    }

    fn admits_rest(&self, entry: &Entry, now: Time) -> bool {
        (self.include_expired || entry.expires_at.is_none_or(|at| at > now))
            && (self.tags_any.is_empty()
                || self.tags_any.iter().any(|tag| entry.tags.contains(tag)))
            && self.tags_all.iter().all(|tag| entry.tags.contains(tag))
            && self
                .min_importance
                .is_none_or(|least| entry.importance >= *least)
            && self
                .min_confidence
                .is_none_or(|least| entry.confidence >= *least)
    }

    /// For each slot of each shard, how many atoms it stands for: 0 if it is not admitted.
    pub(in crate::memory) fn weigh<'s>(
        &self,
        shards: &[&'s Shard],
        now: Time,
    ) -> Vec<Cow<'s, [f32]>> {
        let (is_usual, sieve) = (*self == Self::default(), self.sieve());
        // Expiry is left out, since each shard lists the atoms that have one.
        let needs_entries = !self.tags_any.is_empty()
            || !self.tags_all.is_empty()
            || self.min_importance.or(self.min_confidence).is_some();
        let earlier: Vec<&&Shard> = shards.iter().filter(|shard| shard.is_past).collect();
        let weigh = |shard: &&'s Shard| {
            let admits = |slot: Slot| {
                shard
                    .entry(slot)
                    .is_some_and(|entry| self.admits_rest(entry, now))
            };
            let passes =
                |(outline, slot)| f32::from(sieve(outline) && (!needs_entries || admits(slot)));
            let mut weights = match is_usual {
                true => Cow::Borrowed(&*shard.active),
                false => shard.outlines.iter().zip(0..).map(passes).collect(),
            };
            let overlays = earlier
                .iter()
                .filter(|past| !shard.is_past && past.namespace == shard.namespace);
            let outdone = overlays
                .flat_map(|past| past.entries())
                .filter_map(|entry| shard.slot_of(entry.id));
            let expired = shard.expiring.iter().copied().filter(|slot| !admits(*slot));
            outdone
                .chain(expired)
                .for_each(|slot| weights.to_mut()[slot as usize] = 0.0);
            if let Some(sampling) = &shard.sampling {
                let sampled = sampling.sampled.iter().filter_map(|id| shard.slot_of(*id));
                sampled.for_each(|slot| weights.to_mut()[slot as usize] *= sampling.weight);
            }
            weights
        };
        shards.iter().map(weigh).collect()
    }
}
