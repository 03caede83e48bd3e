//! What a namespace held at an earlier time, where that differs from what it holds now.

use super::Shard;
use super::rows::{Rows, select_entries};
use crate::memory::fields::Time;

/// The atoms that have changed since `then`, as they were. It stands over the present shard.
pub async fn overlay(rows: &Rows, namespace: &str, then: Time) -> sqlx::Result<Shard> {
    // An atom from before histories were kept was current until it was superseded or last updated.
    let query = select_entries!(
        "(SELECT id, past.content, past.summary, past.status, tags, kind, importance, confidence, access_count,
              last_accessed_at, expires_at, created_at, updated_at, stated_at, sequence, source, piece_of,
              embedding_provider, embedding_model, embedding_dimensions,
              CASE WHEN past.content = atoms.content THEN embedding END AS embedding
          FROM (
              (SELECT DISTINCT ON (atom_id) atom_id, content, summary, status FROM atom_versions
               WHERE valid_until > $5 ORDER BY atom_id, valid_until, id)
              UNION ALL
              SELECT id, content, summary, 'active' FROM atoms
              WHERE namespace = $4 AND status IN ('resolved', 'superseded', 'deprecated', 'archived', 'deleted')
                  AND updated_at > $5 AND NOT EXISTS (SELECT FROM atom_versions WHERE atom_id = atoms.id)
                  AND NOT EXISTS (
                      SELECT FROM atom_relations
                      WHERE to_atom_id = atoms.id AND relation_type = 'supersedes' AND created_at <= $5
                  )
          ) AS past JOIN atoms ON id = past.atom_id WHERE namespace = $4 AND created_at <= $5) AS atoms"
    );
    let mut shard = Shard::new(namespace);
    rows.load(rows.query(query, namespace).bind(then), &mut shard)
        .await?;
    Ok(shard)
}
