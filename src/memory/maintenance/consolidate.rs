//! Suggests near-duplicates among recent atoms, as `duplicate_of` relations. It merges nothing.

use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::auth::Grants;
use crate::memory::browse::Sort;
use crate::memory::fields::Namespace;
use crate::memory::index::{Probe, Quantized};
use crate::memory::rank::Filter;
use crate::memory::relations::Edge;
use crate::memory::store::Operation;
use crate::memory::vectors::Embedding;
use crate::memory::{Memory, Result};
use crate::text::likeness::Trigrams;
use crate::time::Time;

#[derive(Clone)]
pub struct Scan {
    pub namespace: Option<Namespace>,
    /// How many of the latest atoms to compare, and the most pairs to link.
    pub limit: usize,
    pub lexical_threshold: f32,
    pub semantic_threshold: f32,
}

impl Scan {
    pub fn of(namespace: Option<Namespace>, limit: usize) -> Self {
        Self {
            namespace,
            limit,
            lexical_threshold: 0.9,
            semantic_threshold: 0.965,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Consolidated {
    /// The pairs that reached a threshold.
    pub scanned_pairs: usize,
    /// Those of them that were not linked before.
    pub linked: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidates: Option<Vec<Pair>>,
}

#[derive(Serialize)]
pub struct Pair {
    #[serde(rename = "duplicateAtomID")]
    duplicate: Uuid,
    #[serde(rename = "canonicalAtomID")]
    canonical: Uuid,
    #[serde(flatten)]
    evidence: Evidence,
    #[serde(skip)]
    namespace: String,
}

#[derive(Serialize)]
struct Evidence {
    auto_suggestion: bool,
    lexical_similarity: f32,
    semantic_similarity: Option<f32>,
}

#[derive(sqlx::FromRow)]
struct Recent {
    id: Uuid,
    namespace: String,
    content: String,
    standing: f64,
    created_at: Time,
    sequence: Option<i64>,
    embedding: Option<Embedding>,
    /// The atoms that it is already marked a duplicate of.
    known: Vec<Uuid>,
}

impl Memory {
    pub async fn consolidate(&self, grants: &Grants, scan: &Scan) -> Result<Consolidated> {
        grants.check_may_write()?;
        let recent = sqlx::query_as(
            "SELECT id, namespace, left(content, 4000) AS content, importance + confidence / 4 AS standing, created_at, sequence,
                 CASE WHEN EXISTS (
                     SELECT FROM embedding_model AS used WHERE provider = embedding_provider AND model = atoms.embedding_model
                         AND coalesce(used.dimensions, embedding_dimensions) = embedding_dimensions
                 ) THEN embedding END AS embedding,
                 ARRAY(SELECT to_atom_id FROM atom_relations WHERE from_atom_id = atoms.id AND relation_type = 'duplicate_of') AS known
             FROM unnest($1::uuid[]) AS latest (id) JOIN atoms USING (id)",
        );
        let active = Filter {
            include_expired: true,
            ..Filter::default()
        };
        let (latest, _) = self
            .listed(
                grants,
                scan.namespace.as_ref(),
                active,
                Sort::Updated,
                0..scan.limit,
            )
            .await?;
        let recent = recent.bind(latest);
        let (recent, thresholds) = (recent.fetch_all(&self.pool).await?, scan.clone());
        let (scanned_pairs, mut pairs) =
            tokio::task::spawn_blocking(move || alike_pairs(recent, &thresholds)).await?;

        let namespaces: Vec<&str> = pairs.iter().map(|pair| pair.namespace.as_str()).collect();
        let mut write = self.write(grants, &namespaces).await?;
        let ids: Vec<Uuid> = pairs
            .iter()
            .flat_map(|pair| [pair.duplicate, pair.canonical])
            .collect();
        let present = sqlx::query_scalar(
            "SELECT id FROM atoms WHERE id = ANY($1) AND namespace = ANY($2) AND status = 'active'",
        );
        let present: HashSet<Uuid> = HashSet::from_iter(
            present
                .bind(ids)
                .bind(namespaces)
                .fetch_all(&mut *write.transaction)
                .await?,
        );
        pairs.retain(|pair| present.contains(&pair.duplicate) && present.contains(&pair.canonical));
        for Pair {
            duplicate,
            canonical,
            evidence,
            ..
        } in &pairs
        {
            let weight = evidence
                .lexical_similarity
                .max(evidence.semantic_similarity.unwrap_or(0.0));
            write
                .link(
                    &Edge::new(*duplicate, "duplicate_of", *canonical),
                    weight.into(),
                    &json!(evidence),
                )
                .await?;
        }
        write.record(
            Operation::ConsolidationScan,
            None,
            json!({"linked": pairs.len(), "namespace": scan.namespace}),
        );
        write.commit().await?;
        Ok(Consolidated {
            scanned_pairs,
            linked: pairs.len(),
            candidates: Some(pairs),
        })
    }
}

/// How many pairs are alike, and the first of them that are not linked yet.
fn alike_pairs(mut atoms: Vec<Recent>, scan: &Scan) -> (usize, Vec<Pair>) {
    // The one that should stay comes first: the higher standing, or else the older.
    atoms.sort_by(|a, b| {
        b.standing
            .total_cmp(&a.standing)
            .then((a.created_at, a.sequence).cmp(&(b.created_at, b.sequence)))
    });
    let trigrams: Vec<Trigrams> = atoms
        .iter()
        .map(|atom| Trigrams::of(&atom.content))
        .collect();
    let (mut vectors, mut alike, mut pairs) = (Quantized::default(), 0, Vec::new());
    for (later, duplicate) in atoms.iter().enumerate() {
        let vector = duplicate.embedding.as_ref().map(Embedding::as_slice);
        let cosines = vector
            .map(|vector| vectors.cosines(&Probe::new(vector)))
            .unwrap_or_default();
        vectors.push(vector);
        for (earlier, canonical) in atoms[..later]
            .iter()
            .enumerate()
            .filter(|(_, it)| it.namespace == duplicate.namespace)
        {
            let cosine = cosines
                .get(earlier)
                .filter(|it| it.is_finite())
                .map(|it| it.clamp(0.0, 1.0));
            if !cosine.is_some_and(|it| it >= scan.semantic_threshold)
                && !trigrams[later].reaches(&trigrams[earlier], scan.lexical_threshold)
            {
                continue;
            }
            alike += 1;
            if pairs.len() < scan.limit
                && !duplicate.known.contains(&canonical.id)
                && !canonical.known.contains(&duplicate.id)
            {
                let lexical_similarity = trigrams[later].likeness(&trigrams[earlier]);
                pairs.push(Pair {
                    duplicate: duplicate.id,
                    canonical: canonical.id,
                    evidence: Evidence {
                        auto_suggestion: true,
                        lexical_similarity,
                        semantic_similarity: cosine,
                    },
                    namespace: duplicate.namespace.clone(),
                });
            }
        }
    }
    (alike, pairs)
}
