//! What a namespace held at an earlier time, where that differs from what it holds now.

use super::Shard;
use super::rows::{Rows, select_entries};
use crate::memory::Result;
use crate::time::Time;

/// The atoms that have changed since `then`, as they were. Each stands over its namespace's present shard.
pub async fn overlays(rows: &Rows, namespaces: &[String], then: Time) -> Result<Vec<Shard>> {
    // An atom from before histories were kept was current until it was superseded or last updated.
    // One that was in another namespace then is hidden, and its text of that time is not loaded.
    let query = select_entries!(
        "(SELECT id, atoms.namespace, CASE WHEN past.namespace = atoms.namespace THEN past.content ELSE '' END AS content,
              CASE WHEN past.namespace = atoms.namespace THEN past.summary END AS summary,
              CASE WHEN past.namespace = atoms.namespace THEN past.status ELSE 'deleted' END AS status, tags, kind, importance, confidence, access_count,
              last_accessed_at, past.expires_at, created_at, updated_at, stated_at, sequence, source, piece_of,
              embedding_provider, embedding_model, embedding_dimensions,
              CASE WHEN (past.namespace, past.content) = (atoms.namespace, atoms.content) THEN embedding END AS embedding
          FROM (
              (SELECT DISTINCT ON (atom_id) atom_id, namespace, content, summary, status, expires_at FROM atom_versions
               WHERE valid_until > $5 ORDER BY atom_id, valid_until, id)
              UNION ALL
              SELECT id, namespace, content, summary, 'active', expires_at FROM atoms
              WHERE namespace = ANY($4) AND status IN ('resolved', 'superseded', 'deprecated', 'archived', 'deleted')
                  AND updated_at > $5 AND NOT EXISTS (SELECT FROM atom_versions WHERE atom_id = atoms.id)
                  AND NOT EXISTS (
                      SELECT FROM atom_relations
                      WHERE to_atom_id = atoms.id AND relation_type = 'supersedes' AND created_at <= $5
                  )
          ) AS past JOIN atoms ON id = past.atom_id WHERE atoms.namespace = ANY($4) AND created_at <= $5) AS atoms"
    );
    let mut shards = Vec::from_iter(
        rows.build(rows.query(query, namespaces).bind(then))
            .await?
            .into_values(),
    );
    shards.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    shards.iter_mut().for_each(|shard| shard.is_past = true);
    Ok(shards)
}
