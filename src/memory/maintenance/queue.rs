//! The review queue: pairs that repeat or contradict each other, and atoms whose standing may be wrong.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::suggestions::Suggestion;
use crate::auth::Grants;
use crate::memory::atom::Atom;
use crate::memory::fields::{Object, Unit};
use crate::memory::relations::Edge;
use crate::memory::{Memory, Result, store};

const MOST_SHOWN: usize = 25;
const SHORTLISTED: usize = 200;
const SHORTLIST_TERM: Duration = Duration::from_secs(10);
const SCAN_PATIENCE: Duration = Duration::from_millis(4);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clash {
    DuplicateOf,
    Contradicts,
}

impl Clash {
    pub fn relation(self) -> &'static str {
        match self {
            Self::DuplicateOf => "duplicate_of",
            Self::Contradicts => "contradicts",
        }
    }
}

pub struct Pair {
    pub from: Atom,
    pub to: Atom,
    pub weight: f64,
}

pub struct Queue {
    pub duplicates: Vec<Pair>,
    pub contradictions: Vec<Pair>,
    /// None while the scan for them is under way.
    pub lifecycle: Option<Vec<Suggestion>>,
}

type Scan = Shared<BoxFuture<'static, Option<Arc<[Uuid]>>>>;

/// Lifecycle advice reads every atom, so the scan runs behind the caller and only its finds are read again.
pub(in crate::memory) struct Shortlists(moka::sync::Cache<Vec<String>, Scan>);

impl Default for Shortlists {
    fn default() -> Self {
        Self(
            moka::sync::Cache::builder()
                .time_to_live(SHORTLIST_TERM)
                .build(),
        )
    }
}

impl Memory {
    pub async fn review_queue(self: &Arc<Self>, grants: &Grants) -> Result<Queue> {
        let scan = self
            .shortlists
            .0
            .get_with_by_ref(grants.namespaces.patterns(), || {
                let (memory, grants) = (Arc::clone(self), grants.clone());
                let found = tokio::spawn(async move {
                    memory
                        .lifecycle_suggestions(&grants, None, SHORTLISTED)
                        .await
                });
                let ids = async { Some(found.await.ok()?.ok()?.iter().map(|it| it.id).collect()) };
                ids.boxed().shared()
            });
        let scope = self.scope(grants, None).await?;
        let duplicates = self.clashing(Clash::DuplicateOf, &scope).await?;
        let contradictions = self.clashing(Clash::Contradicts, &scope).await?;
        let lifecycle = match tokio::time::timeout(SCAN_PATIENCE, scan).await {
            Ok(Some(ids)) => Some(self.advice_on(&scope, Some(&ids), MOST_SHOWN).await?),
            _ => None,
        };
        Ok(Queue {
            duplicates,
            contradictions,
            lifecycle,
        })
    }

    async fn clashing(&self, clash: Clash, scope: &Option<Vec<String>>) -> Result<Vec<Pair>> {
        let links = sqlx::query_as(
            "SELECT from_atom_id, to_atom_id, weight FROM atom_relations AS link
             WHERE relation_type = $1 AND NOT metadata ? 'reviewed' AND NOT EXISTS (
                 SELECT FROM atom_relations WHERE (from_atom_id, to_atom_id, relation_type) = (link.to_atom_id, link.from_atom_id, $1)
                     AND (metadata ? 'reviewed' OR id < link.id)
             ) AND 2 = (
                 SELECT count(*) FROM atoms WHERE id IN (from_atom_id, to_atom_id) AND status = 'active' AND coalesce(expires_at > now(), true)
                     AND ($2::text[] IS NULL OR namespace = ANY($2))
             ) ORDER BY weight DESC LIMIT $3",
        );
        let links = links
            .bind(clash.relation())
            .bind(scope)
            .bind(MOST_SHOWN as i64);
        let links: Vec<(Uuid, Uuid, f64)> = links.fetch_all(&self.pool).await?;
        let ids = Vec::from_iter(links.iter().flat_map(|(from, to, _)| [*from, *to]));
        let atoms = store::fetch(&self.pool, &ids).await?;
        let atom = |id: Uuid| atoms.iter().find(|it| it.id == id).cloned();
        let pairs = links.into_iter().filter_map(|(from, to, weight)| {
            Some(Pair {
                from: atom(from)?,
                to: atom(to)?,
                weight,
            })
        });
        Ok(pairs.collect())
    }

    /// Keeps both atoms, and takes the pair off the queue for good.
    pub async fn keep_both(
        &self,
        grants: &Grants,
        clash: Clash,
        from: Uuid,
        to: Uuid,
        weight: Unit,
    ) -> Result<()> {
        // A link without weight brings nothing into a recall, yet keeps the scan from suggesting it again.
        let weight = if clash == Clash::DuplicateOf {
            Unit::stored(0.0)
        } else {
            weight
        };
        let reviewed = Object::stored(serde_json::Map::from_iter([(
            "reviewed".to_owned(),
            json!(true),
        )]));
        self.link(
            grants,
            &Edge::new(from, clash.relation(), to),
            weight,
            &reviewed,
        )
        .await
        .map(drop)
    }
}
