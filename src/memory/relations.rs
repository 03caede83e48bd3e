//! Typed, weighted links between atoms.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use super::atom::{Atom, Status, with_atom_columns};
use super::fields::{Object, RelationType, Unit};
use super::store::{Operation, Saving, Write};
use super::{Error, Memory, Result};
use crate::auth::Grants;
use crate::count::Count;
use crate::time::Time;

#[derive(Debug, Clone, Serialize, Deserialize, sqlx::FromRow)]
pub struct Relation {
    pub id: Uuid,
    pub from_atom_id: Uuid,
    pub to_atom_id: Uuid,
    pub relation_type: String,
    pub weight: f64,
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub details: RelationDetails,
}

#[derive(Debug, Clone, Serialize, Deserialize, sqlx::FromRow)]
pub struct RelationDetails {
    #[sqlx(json)]
    pub metadata: Map<String, Value>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Relation {
    pub fn view(&self, detailed: bool) -> Value {
        let Self {
            id,
            from_atom_id,
            to_atom_id,
            relation_type,
            weight,
            ..
        } = self;
        match detailed {
            true => json!(self),
            false => {
                json!({"id": id, "from_atom_id": from_atom_id, "to_atom_id": to_atom_id, "relation_type": relation_type, "weight": weight})
            }
        }
    }
}

/// What names one relation.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Edge {
    #[serde(rename = "fromAtomID")]
    pub from: Uuid,
    #[serde(rename = "toAtomID")]
    pub to: Uuid,
    /// Usually related_to, supports, contradicts, supersedes, derived_from or duplicate_of.
    #[serde(rename = "relationType")]
    pub kind: RelationType,
}

impl Edge {
    pub(super) fn new(from: Uuid, kind: &str, to: Uuid) -> Self {
        Self {
            from,
            to,
            kind: RelationType::stored(kind.to_owned()),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Both,
    Outgoing,
    Incoming,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Neighbourhood {
    pub id: Uuid,
    #[serde(default)]
    pub direction: Direction,
    #[serde(default)]
    pub relation_types: Vec<RelationType>,
    #[serde(default)]
    pub limit: Count<1, 200, 50>,
}

#[derive(sqlx::FromRow)]
pub struct Neighbour {
    #[sqlx(json)]
    pub relation: Relation,
    #[sqlx(flatten)]
    pub atom: Atom,
}

impl Memory {
    /// A repeat sets the weight and overlays the metadata.
    pub async fn link(
        &self,
        grants: &Grants,
        edge: &Edge,
        weight: Unit,
        metadata: &Object,
    ) -> Result<Relation> {
        let (mut write, _) = self.write_atoms(grants, &[edge.from, edge.to], &[]).await?;
        if edge.from == edge.to {
            return Err(Error::Invalid(
                "An atom cannot be linked to itself".to_owned(),
            ));
        }
        let relation = write.link(edge, *weight, &json!(metadata)).await?;
        write.record(
            Operation::Link,
            edge.from,
            json!({"to": edge.to, "relationType": edge.kind}),
        );
        write.commit().await?;
        Ok(relation)
    }

    /// Returns the id that the relation had.
    pub async fn unlink(&self, grants: &Grants, edge: &Edge) -> Result<Uuid> {
        let (mut write, _) = self.write_atoms(grants, &[edge.from, edge.to], &[]).await?;
        let id = write
            .unlink(edge)
            .await?
            .ok_or_else(|| Error::Invalid("Relation not found".to_owned()))?;
        write.record(
            Operation::Unlink,
            edge.from,
            json!({"to": edge.to, "relationType": edge.kind}),
        );
        write.commit().await?;
        Ok(id)
    }

    /// Heaviest first. Atoms outside the caller's namespaces are left out.
    pub async fn neighbours(
        &self,
        grants: &Grants,
        wanted: &Neighbourhood,
    ) -> Result<Vec<Neighbour>> {
        self.get(grants, wanted.id).await?;
        let neighbours = sqlx::query_as(with_atom_columns!(
            "SELECT to_jsonb(link) AS relation,",
            "FROM atom_relations AS link
             JOIN atoms ON atoms.id = CASE WHEN from_atom_id = $1 THEN to_atom_id ELSE from_atom_id END
             WHERE ((from_atom_id = $1 AND $2) OR (to_atom_id = $1 AND $3))
                 AND (cardinality($4::text[]) = 0 OR relation_type = ANY($4)) AND ($5::text[] IS NULL OR namespace = ANY($5))
             ORDER BY weight DESC, link.created_at DESC, link.id LIMIT $6"
        ))
        .bind(wanted.id)
        .bind(wanted.direction != Direction::Incoming)
        .bind(wanted.direction != Direction::Outgoing)
        .bind(wanted.relation_types.iter().map(|kind| kind.as_str()).collect::<Vec<_>>())
        .bind(self.scope(grants, None).await?)
        .bind(wanted.limit.get() as i64);
        Ok(neighbours.fetch_all(&self.pool).await?)
    }
}

impl Write<'_> {
    pub(super) async fn link(
        &mut self,
        edge: &Edge,
        weight: f64,
        metadata: &Value,
    ) -> Result<Relation> {
        let upsert = sqlx::query_as(
            "INSERT INTO atom_relations AS stored (from_atom_id, to_atom_id, relation_type, weight, metadata)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (from_atom_id, to_atom_id, relation_type)
             DO UPDATE SET weight = $4, metadata = stored.metadata || $5, updated_at = now() RETURNING *",
        );
        let upsert = upsert
            .bind(edge.from)
            .bind(edge.to)
            .bind(edge.kind.as_str())
            .bind(weight)
            .bind(Json(metadata));
        Ok(upsert.fetch_one(&mut *self.transaction).await?)
    }

    async fn unlink(&mut self, edge: &Edge) -> Result<Option<Uuid>> {
        let delete = sqlx::query_scalar(
            "DELETE FROM atom_relations WHERE from_atom_id = $1 AND to_atom_id = $2 AND relation_type = $3 RETURNING id",
        );
        Ok(delete
            .bind(edge.from)
            .bind(edge.to)
            .bind(edge.kind.as_str())
            .fetch_optional(&mut *self.transaction)
            .await?)
    }

    /// Links `new` to the atom that it replaces, and retires that one if asked.
    pub(super) async fn supersede(
        &mut self,
        mut old: Atom,
        new: Uuid,
        retire: bool,
    ) -> Result<(Atom, Relation)> {
        // Going back to an earlier value turns the old link around.
        self.unlink(&Edge::new(old.id, "supersedes", new)).await?;
        let relation = self
            .link(
                &Edge::new(new, "supersedes", old.id),
                1.0,
                &json!({"managed_by": "atom_supersede"}),
            )
            .await?;
        self.record(
            Operation::Supersede,
            new,
            json!({"oldAtomID": old.id, "retired": retire}),
        );
        if retire {
            old.status = Status::Superseded;
            old = self.save(&old, Saving::default()).await?;
        }
        Ok((old, relation))
    }
}
