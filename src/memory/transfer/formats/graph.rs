//! The knowledge graph of MCP's reference memory server: entities with observations, and relations.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Source, parse};
use crate::memory::atom::Kind;
use crate::memory::fields::{Object, RelationType};
use crate::memory::relations::{Relation, RelationDetails};
use crate::memory::transfer::{Incoming, Item, Piece, derived_id};
use crate::text::size::prefix;
use crate::time::Time;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    name: String,
    entity_type: String,
    #[serde(default)]
    observations: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    from: String,
    to: String,
    relation_type: String,
}

/// The format has no dates, so the file's own stands in.
fn statement(source: &Source, entity: &str, text: &str, kind: Kind) -> Result<Incoming, String> {
    let mut incoming = Incoming::new(text, &source.namespace(), source.modified)?;
    incoming.draft.new.kind = kind;
    incoming.draft.new.source =
        Object::from_json(json!({"type": "mcp_memory", "entity": prefix(entity, 400)}))?;
    Ok(incoming)
}

pub fn entity(source: &Source, line: Value) -> Result<Vec<Item>, String> {
    let Entity {
        name,
        entity_type,
        observations,
    } = parse(line)?;
    let kind = if entity_type.eq_ignore_ascii_case("person") {
        Kind::Person
    } else {
        Kind::Concept
    };
    let itself = statement(source, &name, &format!("{name} ({entity_type})"), kind)?;
    let observed = observations.iter().filter(|it| !it.trim().is_empty());
    let observed =
        observed.map(|it| statement(source, &name, &format!("{name}: {it}"), Kind::Observation));
    let itself = Incoming {
        key: Some(derived_id(&[&name])),
        ..itself
    };
    std::iter::once(Ok(itself))
        .chain(observed)
        .map(|it| it.map(Item::from))
        .collect()
}

/// A relation is also a sentence, so that a question can find it.
pub fn relation(source: &Source, line: Value) -> Result<Vec<Item>, String> {
    let Link {
        from,
        to,
        relation_type,
    } = parse(line)?;
    let sentence = statement(
        source,
        &from,
        &format!("{from} {} {to}", relation_type.replace('_', " ")),
        Kind::Fact,
    )?;
    let written = source.modified.unwrap_or_else(Time::now);
    let relation = Relation {
        id: Uuid::new_v4(),
        from_atom_id: derived_id(&[&from]),
        to_atom_id: derived_id(&[&to]),
        relation_type: RelationType::new(prefix(&relation_type, 100))
            .map_err(|fault| format!("relationType {fault}"))?
            .into_inner(),
        weight: 1.0,
        details: RelationDetails {
            metadata: Map::new(),
            created_at: written,
            updated_at: written,
        },
    };
    Ok(vec![sentence.into(), Item(Piece::LooseRelation(relation))])
}
