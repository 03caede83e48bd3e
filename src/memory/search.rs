//! Searching: embeds the query, refreshes the index, and ranks.

use foundation_actors::batcher::Vector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::atom::{Atom, Brief, View};
use super::fields::{Namespace, Query, Unit, namespace_or_all};
use super::index::{Fresh, Wanted};
pub use super::rank::Filter;
use super::rank::{self, Hit, Ranking, Weights};
use super::{Error, Memory, Result, store};
use crate::auth::Grants;
use crate::count::Count;
use crate::telemetry::metrics::Timer;
use crate::text::size::prefix;
use crate::time::Time;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Hybrid,
    Semantic,
    Lexical,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Search {
    /// A question or keywords.
    pub query: Query,
    /// Omit to search every namespace.
    #[serde(default, deserialize_with = "namespace_or_all")]
    pub namespace: Option<Namespace>,
    #[serde(flatten)]
    pub filter: Filter,
    /// Hybrid falls back to keywords if no embedder answers; semantic fails instead.
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub limit: Count<1, 100, 10>,
    pub semantic_weight: Option<Unit>,
    pub lexical_weight: Option<Unit>,
    #[serde(default)]
    pub recency_half_life_days: Count<1, 3650, 180>,
}

impl Search {
    pub fn new(query: Query, namespace: Option<Namespace>) -> Self {
        Self {
            query,
            namespace,
            filter: Filter::default(),
            mode: Mode::default(),
            limit: Count::default(),
            semantic_weight: None,
            lexical_weight: None,
            recency_half_life_days: Count::default(),
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    pub query: String,
    pub requested_mode: Mode,
    pub effective_mode: Mode,
    pub results: Vec<ScoredAtom>,
    /// Why the search was by keyword only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ScoredAtom {
    #[serde(flatten)]
    pub atom: View,
    pub score: f32,
    pub semantic_score: f32,
    pub lexical_score: f32,
    #[serde(flatten)]
    pub signals: Option<Signals>,
}

#[derive(Debug, Serialize)]
pub struct Signals {
    recency_score: f32,
    access_score: f32,
    feedback_score: f32,
}

impl Hit {
    pub(super) fn scored(&self, atom: View) -> ScoredAtom {
        let signals = Signals {
            recency_score: self.recency,
            access_score: self.access,
            feedback_score: self.entry.feedback,
        };
        ScoredAtom {
            signals: matches!(atom, View::Detailed(_)).then_some(signals),
            atom,
            score: self.score,
            semantic_score: self.semantic,
            lexical_score: self.lexical,
        }
    }
}

/// A search whose waiting is done: all that remains is to rank.
pub(super) struct Prepared {
    pub search: Search,
    pub texts: Vec<String>,
    vectors: Vec<Vector>,
    weights: Weights,
    pub mode: Mode,
    pub warning: Option<String>,
    pub now: Time,
    /// What the reranker adds to atoms, for the whole query.
    pub gains: foldhash::HashMap<Uuid, f32>,
    /// The search is timed until its results are taken.
    _timer: Timer,
}

impl Prepared {
    /// How to rank for the text at `index`.
    pub fn ranking(&self, index: usize, limit: usize) -> Ranking<'_> {
        Ranking {
            query: &self.texts[index],
            vector: self.vectors.get(index).map(|vector| &**vector),
            filter: &self.search.filter,
            weights: self.weights,
            limit,
            now: self.now,
            gains: Some(&self.gains).filter(|_| index == 0),
        }
    }
}

pub(super) fn no_embedder(reason: Option<String>) -> Error {
    let reason = reason.unwrap_or_else(|| "EMBEDDING_PROVIDER is none".to_owned());
    Error::Unavailable(format!("Embeddings are unavailable: {reason}"))
}

impl Memory {
    pub async fn search(&self, grants: &Grants, search: Search, detailed: bool) -> Result<Found> {
        let (hits, prepared) = self.hits(grants, search).await?;
        Ok(Found {
            query: prepared.search.query.into_inner(),
            requested_mode: prepared.search.mode,
            effective_mode: prepared.mode,
            results: self.describe(&hits, detailed).await?,
            warning: prepared.warning,
        })
    }

    pub(super) async fn hits(
        &self,
        grants: &Grants,
        search: Search,
    ) -> Result<(Vec<Hit>, Prepared)> {
        let (index, prepared) = self.prepare(grants, search, Vec::new()).await?;
        index
            .read(|shards| {
                (
                    rank::rank(shards, &prepared.ranking(0, prepared.search.limit.get())),
                    prepared,
                )
            })
            .await
    }

    async fn describe(&self, hits: &[Hit], detailed: bool) -> Result<Vec<ScoredAtom>> {
        if !detailed {
            return Ok(hits
                .iter()
                .map(|hit| hit.scored(View::Brief(hit.entry.brief())))
                .collect());
        }
        let atoms = self.atoms_of(hits).await?.into_iter();
        Ok(atoms
            .map(|(hit, atom)| {
                // The hit may be an earlier state of the atom.
                let Brief {
                    content,
                    summary,
                    status,
                    ..
                } = hit.entry.brief();
                hit.scored(
                    Atom {
                        content,
                        summary,
                        status,
                        ..atom
                    }
                    .view(true),
                )
            })
            .collect())
    }

    /// The full rows of the hits, less any that was deleted or moved since it was ranked.
    pub(super) async fn atoms_of<'h>(&self, hits: &'h [Hit]) -> Result<Vec<(&'h Hit, Atom)>> {
        let ids: Vec<_> = hits.iter().map(|hit| hit.entry.id).collect();
        let atoms = store::fetch(&self.pool, &ids)
            .await?
            .into_iter()
            .filter_map(|atom| {
                let is_its =
                    |hit: &&Hit| hit.entry.id == atom.id && *hit.entry.namespace == atom.namespace;
                Some((hits.iter().find(is_its)?, atom))
            });
        Ok(atoms.collect())
    }

    /// Brings the index up to date, and embeds the query and its `parts`.
    pub(super) async fn prepare(
        &self,
        grants: &Grants,
        search: Search,
        parts: Vec<String>,
    ) -> Result<(Fresh, Prepared)> {
        let share = |weight: Option<Unit>| weight.map_or(0.5, |weight| *weight as f32);
        let mode = match (
            search.mode,
            share(search.semantic_weight),
            share(search.lexical_weight),
        ) {
            (Mode::Hybrid, 0.0, 0.0) => {
                return Err(Error::Invalid(
                    "semanticWeight and lexicalWeight cannot both be 0".to_owned(),
                ));
            }
            (Mode::Hybrid, 0.0, _) => Mode::Lexical,
            (mode, ..) => mode,
        };
        let asked = match mode {
            Mode::Hybrid => "hybrid",
            Mode::Semantic => "semantic",
            Mode::Lexical => "lexical",
        };
        let timer = Timer::start(
            metrics::histogram!("foundation_search_duration_seconds", "mode" => asked),
        );
        let texts: Vec<String> = std::iter::once(search.query.to_string())
            .chain(parts)
            .collect();
        let mut index = self
            .index
            .refresh(grants, search.namespace.as_ref())
            .await?;
        let vectors = match mode {
            Mode::Lexical => Err(None),
            Mode::Semantic => self.vectors.of_queries(&texts, true).await,
            Mode::Hybrid => {
                let meant = index
                    .peek(|shards| {
                        Vec::from_iter(
                            texts
                                .iter()
                                .map(|text| rank::without_speakers(shards, text)),
                        )
                    })
                    .await;
                self.vectors.of_queries(&meant, false).await
            }
        };
        let (mode, vectors, warning) = match vectors {
            Ok(vectors) => (mode, vectors, None),
            Err(reason) if mode == Mode::Semantic => return Err(no_embedder(reason)),
            Err(reason) => (
                Mode::Lexical,
                Vec::new(),
                reason.map(|it| format!("Searched by keyword only: {it}")),
            ),
        };
        let (semantic, lexical) = match mode {
            Mode::Hybrid => (share(search.semantic_weight), share(search.lexical_weight)),
            Mode::Semantic => (1.0, 0.0),
            Mode::Lexical => (0.0, 1.0),
        };
        let weights = Weights {
            semantic,
            lexical,
            relevance_floor: self.config.embedding.relevance_floor,
            access: self.config.adaptive.access_weight,
            feedback: self.config.adaptive.feedback_weight,
            recency_days: search.recency_half_life_days.get() as f32,
        };
        let now = search.filter.now();
        let wanted = Wanted {
            texts: &texts,
            vectors: &vectors,
            uses_keywords: lexical > 0.0,
            filter: &search.filter,
        };
        self.index.complete(&mut index, &wanted).await?;
        Ok((
            index,
            Prepared {
                _timer: timer,
                gains: Default::default(),
                search,
                texts,
                vectors,
                weights,
                mode,
                warning,
                now,
            },
        ))
    }

    /// The atoms of the same namespace that are most like this one.
    pub async fn find_similar(
        &self,
        grants: &Grants,
        id: Uuid,
        mode: Mode,
        limit: usize,
        detailed: bool,
    ) -> Result<Similar> {
        let atom = self.get(grants, id).await?;
        let query = Query::stored(prefix(&atom.content, 4000).to_owned());
        let search = Search::new(query, Some(Namespace::stored(atom.namespace.clone())));
        let search = Search {
            mode,
            limit: Count::new(limit + 1).map_err(Error::Invalid)?,
            ..search
        };
        let Found {
            effective_mode,
            results,
            ..
        } = self.search(grants, search, detailed).await?;
        let others = results
            .into_iter()
            .filter(|hit| hit.atom.id() != id)
            .take(limit);
        Ok(Similar {
            atom: atom.view(detailed),
            effective_mode,
            results: others.collect(),
        })
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Similar {
    atom: View,
    effective_mode: Mode,
    results: Vec<ScoredAtom>,
}
