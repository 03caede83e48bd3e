//! Memory as a person reads it: the latest atoms that pass a filter, and why a search found each hit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::atom::{Atom, Brief, Kind};
use super::browse::Sort;
use super::fields::Namespace;
use super::index::Shard;
pub use super::rank::{Breakdown, Signal};
use super::search::{Filter, Search};
use super::{Memory, Result};
use crate::auth::Grants;
use crate::time::Time;

/// The most namespaces and tags that a shelf names.
const MOST_NAMED: usize = 200;

pub struct Card {
    pub atom: Brief,
    pub created_at: Time,
    pub has_expired: bool,
    /// Set in a search.
    pub breakdown: Option<Breakdown>,
}

#[derive(Default)]
pub struct Shelf {
    pub cards: Vec<Card>,
    pub has_more: bool,
    /// How many pass the filter. None in a search, and where a namespace is too large to count quickly.
    pub total: Option<usize>,
    /// Why a search was by keyword only.
    pub warning: Option<String>,
}

/// What there is to filter by, commonest first. Kinds and tags are those of active, resident atoms.
#[derive(Default)]
pub struct Facets {
    pub namespaces: Vec<String>,
    pub kinds: BTreeMap<Kind, usize>,
    pub tags: Vec<(String, usize)>,
}

impl Memory {
    /// Newest first.
    pub async fn latest(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
        filter: Filter,
        places: std::ops::Range<usize>,
    ) -> Result<Shelf> {
        // One more than is shown tells whether there are more.
        let (mut ids, total) = self
            .listed(
                grants,
                namespace,
                filter,
                Sort::Created,
                places.start..places.end + 1,
            )
            .await?;
        let has_more = ids.len() > places.len();
        ids.truncate(places.len());
        let card = |atom: Atom| Card {
            created_at: atom.created_at,
            has_expired: atom.has_expired(),
            breakdown: None,
            atom: atom.brief(),
        };
        Ok(Shelf {
            cards: self
                .granted(grants, &ids)
                .await?
                .into_iter()
                .map(card)
                .collect(),
            has_more,
            total,
            warning: None,
        })
    }

    /// The hits of `atom_search`, each with the parts of its score.
    pub async fn explain(&self, grants: &Grants, search: Search) -> Result<Shelf> {
        let (hits, prepared) = self.hits(grants, search).await?;
        let cards = hits.iter().map(|hit| Card {
            atom: hit.entry.brief(),
            created_at: hit.entry.created_at,
            has_expired: hit.entry.expires_at.is_some_and(|at| at <= prepared.now),
            breakdown: Some(hit.breakdown),
        });
        Ok(Shelf {
            cards: cards.collect(),
            warning: prepared.warning,
            ..Shelf::default()
        })
    }

    /// The namespaces are all that are granted, and the rest is of `namespace` if one is named.
    pub async fn facets(&self, grants: &Grants, namespace: Option<&Namespace>) -> Result<Facets> {
        let used = sqlx::query_scalar(
            "SELECT namespace FROM namespace_revisions AS known
             WHERE ($1::text[] IS NULL OR namespace = ANY($1))
                 AND (SELECT true FROM atoms WHERE namespace = known.namespace ORDER BY revision LIMIT 1)
             ORDER BY namespace LIMIT $2",
        );
        let used = used
            .bind(self.scope(grants, None).await?)
            .bind(MOST_NAMED as i64);
        let namespaces = used.fetch_all(&self.pool).await?;
        let count = |shards: &[&Shard]| {
            let (mut kinds, mut tags) =
                (BTreeMap::new(), foldhash::HashMap::<&str, usize>::default());
            for tally in shards.iter().map(|shard| &shard.tally) {
                tally
                    .kinds()
                    .for_each(|(kind, count)| *kinds.entry(kind).or_default() += count);
                tally
                    .tags()
                    .for_each(|(tag, count)| *tags.entry(tag).or_default() += count);
            }
            let mut tags = Vec::from_iter(tags);
            tags.sort_unstable_by_key(|(tag, count)| (Reverse(*count), *tag));
            let tags = tags
                .iter()
                .take(MOST_NAMED)
                .map(|(tag, count)| ((*tag).to_owned(), *count));
            Facets {
                namespaces,
                kinds,
                tags: tags.collect(),
            }
        };
        self.index
            .refresh(grants, namespace)
            .await?
            .read(count)
            .await
    }
}
