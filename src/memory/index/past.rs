//! What a namespace held at an earlier time, where that differs from what it holds now.

use super::Shard;
use super::rows::{Rows, select_entries};
use crate::time::Time;

/// The atoms that have changed since `then`, as they were. It stands over the present shard.
pub async fn overlay(rows: &Rows, namespace: &str, then: Time) -> sqlx::Result<Shard> {
    // An atom from before histories were kept was current until it was superseded or last updated.
    // One that was in another namespace then is hidden, and its text of that time is not loaded.
    let query = select_entries!(
        "(SELECT id, past.content, past.summary,
              CASE WHEN past.namespace = $4 THEN past.status ELSE 'deleted' END AS status, tags, kind, importance, confidence, access_count,
              last_accessed_at, past.expires_at, created_at, updated_at, stated_at, sequence, source, piece_of,
              embedding_provider, embedding_model, embedding_dimensions,
              CASE WHEN past.content = atoms.content THEN embedding END AS embedding
          FROM (
              (SELECT DISTINCT ON (atom_id) atom_id, namespace, CASE WHEN namespace = $4 THEN content ELSE '' END AS content,
                   CASE WHEN namespace = $4 THEN summary END AS summary, status, expires_at FROM atom_versions
               WHERE valid_until > $5 ORDER BY atom_id, valid_until, id)
              UNION ALL
              SELECT id, namespace, content, summary, 'active', expires_at FROM atoms
              WHERE namespace = $4 AND status IN ('resolved', 'superseded', 'deprecated', 'archived', 'deleted')
                  AND updated_at > $5 AND NOT EXISTS (SELECT FROM atom_versions WHERE atom_id = atoms.id)
                  AND NOT EXISTS (
                      SELECT FROM atom_relations
                      WHERE to_atom_id = atoms.id AND relation_type = 'supersedes' AND created_at <= $5
                  )
          ) AS past JOIN atoms ON id = past.atom_id WHERE atoms.namespace = $4 AND created_at <= $5) AS atoms"
    );
    let mut shard = Shard::new(namespace);
    rows.load(rows.query(query, namespace).bind(then), &mut shard)
        .await?;
    Ok(shard)
}
