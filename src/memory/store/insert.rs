//! Inserting atoms, and finding the ones that already hold their text.

use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;
use sqlx::PgExecutor;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Draft, Identity, Operation, Past, Write};
use crate::memory::atom::{Atom, Kind, with_atom_columns};
use crate::memory::fields::Object;
use crate::memory::{Memory, Result};
use crate::time::Time;

/// The (namespace, hash) pairs of `drafts` that are taken.
async fn taken_hashes(
    executor: impl PgExecutor<'_>,
    drafts: &[Draft],
) -> sqlx::Result<HashSet<(String, String)>> {
    let pairs = drafts.iter().flat_map(|draft| {
        let hashes = draft.identity.hashes.iter();
        hashes.map(|hash| (draft.new.namespace.as_str(), hash.as_str()))
    });
    let (namespaces, hashes): (Vec<_>, Vec<_>) = pairs.unzip();
    // The lateral form probes the index for each pair, however stale the planner's statistics are.
    let taken: Vec<(String, String)> = sqlx::query_as(
        "SELECT wanted.namespace, wanted.hash
         FROM unnest($1::text[], $2::text[]) AS wanted (namespace, hash), LATERAL (
             SELECT FROM atoms WHERE namespace = wanted.namespace AND content_hash = wanted.hash::bpchar LIMIT 1
         ) AS found",
    )
    .bind(namespaces)
    .bind(hashes)
    .fetch_all(executor)
    .await?;
    Ok(taken.into_iter().collect())
}

/// The columns of `atoms` that a draft gives, without building a JSON value of them first.
#[derive(Serialize)]
struct Row<'a> {
    id: Uuid,
    namespace: &'a str,
    content: &'a str,
    normalized_content: &'a str,
    content_hash: &'a str,
    summary: Option<&'a str>,
    kind: Kind,
    importance: f64,
    confidence: f64,
    tags: &'a [String],
    metadata: &'a Object,
    source: &'a Object,
    expires_at: Option<Time>,
    piece_of: Option<Uuid>,
    wording_hash: String,
    slots: Option<&'a [String]>,
    #[serde(flatten)]
    past: &'a Past,
}

impl<'a> Row<'a> {
    fn of(draft: &'a Draft, content_hash: &'a str) -> Self {
        let (new, derived) = (&draft.new, draft.derived());
        Self {
            id: draft.id,
            namespace: &new.namespace,
            content: &new.content,
            normalized_content: &draft.identity.normalized,
            summary: new.summary.as_deref(),
            kind: new.kind,
            importance: *new.importance,
            confidence: *new.confidence,
            tags: &new.tags,
            metadata: &new.metadata,
            source: &new.source,
            expires_at: new.expires_at,
            piece_of: draft.piece_of,
            wording_hash: format!("\\x{}", hex::encode(&derived.wording_hash)),
            slots: Some(&*derived.slots).filter(|slots| !slots.is_empty()),
            past: &draft.past,
            content_hash,
        }
    }
}

impl Draft {
    pub fn keys(&self) -> [(String, String); 2] {
        self.identity
            .hashes
            .clone()
            .map(|hash| (self.new.namespace.to_string(), hash))
    }
}

impl Memory {
    /// Gives vectors to the drafts whose text is not stored yet. Call it before taking any lock.
    pub(in crate::memory) async fn embed_drafts(&self, drafts: &mut [Draft]) -> Result<()> {
        if self.vectors.model().is_none() {
            return Ok(());
        }
        let taken = crate::db::outlasting_restart(|| taken_hashes(&self.pool, drafts)).await?;
        let is_new = |draft: &&mut Draft| !draft.keys().iter().any(|key| taken.contains(key));
        let fresh: Vec<&mut Draft> = drafts.iter_mut().filter(is_new).collect();
        let texts: Vec<&str> = fresh
            .iter()
            .map(|draft| draft.new.content.as_str())
            .collect();
        let embeddings = self.vectors.of_documents(&texts).await;
        for (draft, embedding) in fresh.into_iter().zip(embeddings) {
            draft.embedding = embedding;
        }
        Ok(())
    }
}

impl Write<'_> {
    pub async fn taken_hashes(&mut self, drafts: &[Draft]) -> Result<HashSet<(String, String)>> {
        Ok(taken_hashes(&mut *self.transaction, drafts).await?)
    }

    /// The atoms that hold either of a text's hashes.
    pub async fn hash_holders(
        &mut self,
        namespace: &str,
        identity: &Identity,
    ) -> Result<Vec<Atom>> {
        let holders = sqlx::query_as(with_atom_columns!(
            "SELECT",
            "FROM atoms WHERE namespace = $1 AND content_hash = ANY($2::text[]::bpchar[])"
        ));
        Ok(holders
            .bind(namespace)
            .bind(&identity.hashes)
            .fetch_all(&mut *self.transaction)
            .await?)
    }

    /// Inserts the drafts in one statement, each under the hash beside it. Returns them in order.
    pub async fn insert(&mut self, drafts: &[(&Draft, String)]) -> Result<Vec<Atom>> {
        if drafts.is_empty() {
            return Ok(Vec::new());
        }
        let rows = drafts.iter().map(|(draft, hash)| Row::of(draft, hash));
        let model = self.memory.vectors.model();
        let mut atoms: Vec<Atom> = sqlx::query_as(with_atom_columns!(
            "INSERT INTO atoms (
                 id, namespace, content, normalized_content, content_hash, summary, kind, importance,
                 confidence, tags, metadata, source, expires_at, piece_of, wording_hash, slots,
                 status, version, access_count, last_accessed_at, stated_at,
                 created_at, updated_at, embedding, embedding_dimensions, embedding_provider, embedding_model
             )
             SELECT id, namespace, content, normalized_content, content_hash, summary, kind, importance,
                 confidence, tags, metadata, source, expires_at, piece_of, wording_hash, slots,
                 coalesce(status, 'active'), coalesce(version, 1), coalesce(access_count, 0), last_accessed_at, stated_at,
                 coalesce(created_at, statement_timestamp()), coalesce(updated_at, created_at, statement_timestamp()),
                 given.vector, vector_dims(given.vector),
                 CASE WHEN given.vector IS NOT NULL THEN $3 END, CASE WHEN given.vector IS NOT NULL THEN $4 END
             FROM unnest($1::jsonb[], $2::vector[]) AS given (fields, vector),
                 jsonb_populate_record(NULL::atoms, given.fields)
             RETURNING",
            ""
        ))
        .bind(rows.map(Json).collect::<Vec<_>>())
        .bind(drafts.iter().map(|(draft, _)| draft.embedding.as_ref()).collect::<Vec<_>>())
        .bind(model.map(|model| &model.provider))
        .bind(model.map(|model| &model.name))
        .fetch_all(&mut *self.transaction)
        .await?;
        atoms.sort_by_key(|atom| atom.sequence);
        for (draft, _) in drafts {
            self.left_unembedded |= draft.embedding.is_none();
            let details = json!({"mode": draft.new.dedupe, "namespace": draft.new.namespace});
            self.record(Operation::Create, draft.id, details);
        }
        Ok(atoms)
    }
}
