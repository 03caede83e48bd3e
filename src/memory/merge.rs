//! Folding several atoms into one.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::atom::{Atom, Status};
use super::fields::{Content, Summary, given};
use super::store::{Operation, Saving};
use super::{Error, Memory, Result};
use crate::auth::Grants;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Merge {
    #[serde(rename = "targetAtomID")]
    pub target: Uuid,
    /// These are archived.
    #[serde(rename = "sourceAtomIDs")]
    #[schemars(length(min = 1, max = 100))]
    pub sources: Vec<Uuid>,
    /// New text for the target. Without it, the target keeps its own.
    pub content: Option<Content>,
    #[serde(default, deserialize_with = "given")]
    pub summary: Option<Summary>,
}

impl Memory {
    /// Returns the target, and the ids that were merged into it.
    pub async fn merge(&self, grants: &Grants, merge: Merge) -> Result<(Atom, Vec<Uuid>)> {
        let mut ids = vec![merge.target];
        for id in merge.sources.iter().take(100) {
            ids.extend((!ids.contains(id)).then_some(*id));
        }
        if ids.len() < 2 || merge.sources.len() > 100 {
            return Err(Error::Invalid(
                "sourceAtomIDs must name 1 to 100 atoms other than the target".to_owned(),
            ));
        }
        let embedding = self
            .embed_for_edit(grants, merge.target, merge.content.as_ref())
            .await?;
        let scope = self.scope(grants, None).await?;
        let (mut write, mut sources) = self.write_atoms(grants, &ids, &[]).await?;
        let mut target = sources.remove(0);
        let earlier = target.source.get("merged_from").and_then(Value::as_array);
        let mut origins = earlier.cloned().unwrap_or_default();
        for source in &mut sources {
            target.add_tags(&source.tags);
            source.metadata.iter().for_each(|(key, value)| {
                _ = target.metadata.entry(key).or_insert_with(|| value.clone())
            });
            target.importance = target.importance.max(source.importance);
            target.confidence = target.confidence.max(source.confidence);
            origins.push(json!({"id": source.id, "source": source.source}));
            source.status = Status::Archived;
            write.save(source, Saving::default()).await?;
            write.record(
                Operation::Archive,
                source.id,
                json!({"mergedInto": target.id}),
            );
        }
        target
            .source
            .insert("merged_from".to_owned(), origins.into());
        target.summary = merge
            .summary
            .map_or(target.summary.take(), Summary::into_inner);
        target.revive();
        if let Some(content) = merge.content {
            target.content = content.into_inner();
            write.rehash(&mut target).await?;
        }
        // The sources keep their own relations, so that restoring one undoes its part.
        let merged = ids[1..].to_vec();
        sqlx::query(
            "INSERT INTO atom_relations AS stored (from_atom_id, to_atom_id, relation_type, weight, metadata)
             SELECT DISTINCT ON (1, 2, 3) CASE WHEN from_atom_id = other.id THEN other.id ELSE $1 END,
                 CASE WHEN to_atom_id = other.id THEN other.id ELSE $1 END, relation_type, weight, link.metadata
             FROM atom_relations AS link
             JOIN atoms AS other ON other.id = CASE WHEN from_atom_id = ANY($2) THEN to_atom_id ELSE from_atom_id END
             WHERE (from_atom_id = ANY($2) OR to_atom_id = ANY($2)) AND other.id <> $1 AND other.id <> ALL($2)
                 AND ($3::text[] IS NULL OR other.namespace = ANY($3))
             ORDER BY 1, 2, 3, weight DESC
             ON CONFLICT (from_atom_id, to_atom_id, relation_type)
             DO UPDATE SET weight = greatest(stored.weight, excluded.weight), updated_at = now()",
        )
        .bind(target.id)
        .bind(&merged)
        .bind(scope)
        .execute(&mut *write.transaction)
        .await?;
        write.record(
            Operation::Merge,
            target.id,
            json!({"sourceAtomIDs": merged}),
        );
        let target = write
            .save(
                &target,
                Saving {
                    embedding: embedding.as_ref(),
                    restated: false,
                },
            )
            .await?;
        write.commit().await?;
        Ok((target, merged))
    }
}
