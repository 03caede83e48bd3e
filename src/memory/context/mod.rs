//! Recall: the best memories for a query, as lines that fit a budget.

pub mod benchmark;
mod pack;
pub(super) mod rerank;
mod select;

use serde::Serialize;
use serde_json::{Map, Value};

use super::atom::View;
use super::rank::rank;
use super::search::{Mode, ScoredAtom, Search};
use super::{Memory, Result};
use crate::auth::Grants;
use crate::text::size::Cost;
use crate::time::Time;

/// What to return beside the lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    None,
    Atoms,
    AtomsWithMetadata,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Context {
    pub query: String,
    pub effective_mode: Mode,
    pub context: String,
    pub atom_count: usize,
    pub characters: usize,
    pub estimated_tokens: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query_parts: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub atoms: Option<Vec<ListedAtom>>,
    /// Why the search was by keyword only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ListedAtom {
    #[serde(flatten)]
    hit: ScoredAtom,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Map<String, Value>>,
}

impl Memory {
    pub async fn context(
        &self,
        grants: &Grants,
        search: Search,
        budget: Cost,
        listing: Listing,
    ) -> Result<Context> {
        self.smart.note_recall();
        let settings = self.config.context.clone();
        let parts = if settings.query_decomposition {
            select::parts_of(&search.query)
        } else {
            Vec::new()
        };
        let (index, mut prepared) = self.prepare(grants, search, parts).await?;
        // The other modes promise an order by one signal alone.
        if let Some(reranker) = self
            .reranker()
            .filter(|it| it.is_ready() && prepared.search.mode == Mode::Hybrid)
        {
            let hits;
            (hits, prepared) = index
                .read(|shards| {
                    (
                        rank(shards, &prepared.ranking(0, rerank::CANDIDATES)),
                        prepared,
                    )
                })
                .await?;
            prepared.gains = rerank::gains(reranker, &prepared.search.query, &hits).await;
        }
        let (packed, prepared) = index
            .read(move |shards| {
                let in_order = select::diverse_hits(shards, &prepared, &settings);
                let page = pack::Page {
                    query: &prepared.search.query,
                    budget,
                    most_lines: prepared.search.limit.get(),
                    shows_namespace: {
                        let mut names = shards
                            .iter()
                            .filter(|shard| shard.atoms() > 0)
                            .map(|shard| &shard.namespace);
                        names
                            .next()
                            .is_some_and(|first| names.any(|other| other != first))
                    },
                    as_of: prepared.search.filter.as_of,
                };
                (page.fill(in_order), prepared)
            })
            .await?;
        // Access counts move the ranking for everyone, so a read-only caller leaves them alone.
        if grants.may_write {
            packed
                .hits
                .iter()
                .for_each(|hit| hit.entry.note_access(Time::now()));
            self.accesses
                .add(packed.hits.iter().map(|hit| (hit.entry.id, 1)));
        }
        let atoms = match listing {
            Listing::None => None,
            Listing::Atoms => Some(Vec::from_iter(packed.hits.iter().map(|hit| ListedAtom {
                hit: hit.scored(View::Brief(hit.entry.brief())),
                metadata: None,
                source: None,
            }))),
            Listing::AtomsWithMetadata => {
                let atoms = self.atoms_of(&packed.hits).await?.into_iter();
                Some(Vec::from_iter(atoms.map(|(hit, atom)| ListedAtom {
                    hit: hit.scored(View::Brief(hit.entry.brief())),
                    metadata: Some(atom.metadata),
                    source: Some(atom.source),
                })))
            }
        };
        let cost = Cost::of(&packed.text);
        Ok(Context {
            query: prepared.search.query.into_inner(),
            effective_mode: prepared.mode,
            context: packed.text,
            atom_count: packed.hits.len(),
            characters: cost.characters,
            estimated_tokens: cost.tokens(),
            query_parts: prepared.texts[1..].to_vec(),
            atoms,
            warning: prepared.warning,
        })
    }
}
