//! Foundation's own JSONL export.

use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Source, parse};
use crate::memory::atom::{Kind, Status};
use crate::memory::browse::Version;
use crate::memory::feedback::Feedback;
use crate::memory::fields::{Namespace, Object, RelationType, Summary, Tags, Unit};
use crate::memory::relations::{Relation, RelationDetails};
use crate::memory::store::Past;
use crate::memory::transfer::{Incoming, Item, Piece, Provenance};
use crate::time::Time;

pub const TOO_NEW: &str = "this export is of a newer version; upgrade Foundation";

/// Metadata and tags are not held to a caller's limits, since merging can grow stored ones past them.
#[derive(Deserialize)]
struct ExportedAtom {
    id: Option<Uuid>,
    content: String,
    #[serde(default)]
    namespace: Namespace,
    #[serde(default)]
    summary: Summary,
    #[serde(default)]
    kind: Kind,
    status: Option<Status>,
    importance: Option<Unit>,
    confidence: Option<Unit>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    metadata: Map<String, Value>,
    #[serde(default)]
    source: Map<String, Value>,
    version: Option<i32>,
    #[serde(default)]
    access_count: Value,
    last_accessed_at: Option<Time>,
    expires_at: Option<Time>,
    created_at: Option<Time>,
    updated_at: Option<Time>,
    #[serde(flatten)]
    provenance: Provenance,
}

#[derive(Deserialize)]
struct ExportedRelation {
    id: Option<Uuid>,
    from_atom_id: Uuid,
    to_atom_id: Uuid,
    relation_type: RelationType,
    weight: Option<Unit>,
    #[serde(default)]
    metadata: Map<String, Value>,
    created_at: Option<Time>,
    updated_at: Option<Time>,
}

fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, value)| key.contains('\0') || holds_nul(value)),
        _ => false,
    }
}

pub fn line(source: &Source, kind: &str, mut line: Value) -> Result<Vec<Item>, String> {
    if holds_nul(&line) {
        return Err("it contains a NUL character (U+0000)".to_owned());
    }
    let piece = match (kind, line[kind].take()) {
        ("foundation_export", _) if line["version"].as_u64().is_some_and(|it| it > 1) => {
            return Err(TOO_NEW.to_owned());
        }
        ("foundation_export", _) => return Ok(Vec::new()),
        ("atom", body) => Piece::Atom(Box::new(atom(source, parse(body)?)?)),
        ("relation", body) => Piece::Relation(relation(parse(body)?)),
        ("feedback", body) => {
            let feedback =
                Some(parse::<Feedback>(body)?).filter(|it| (-1..=1).contains(&it.signal));
            Piece::Feedback(feedback.ok_or("signal must be -1, 0 or 1")?)
        }
        (_, body) => {
            let version: Version = parse(body)?;
            let namespace = version.namespace.filter(|_| source.namespace.is_none());
            Piece::Version(Version {
                namespace,
                ..version
            })
        }
    };
    Ok(vec![Item(piece)])
}

fn atom(source: &Source, mut given: ExportedAtom) -> Result<Incoming, String> {
    let mut incoming = Incoming::new(
        &given.content,
        source.namespace.unwrap_or(&given.namespace),
        None,
    )?;
    if let Some(id) = given.id {
        given.source.insert(
            "portable_import_original_id".to_owned(),
            id.to_string().into(),
        );
    }
    let new = &mut incoming.draft.new;
    (new.summary, new.kind, new.expires_at) = (given.summary, given.kind, given.expires_at);
    (new.importance, new.confidence) = (
        given.importance.unwrap_or(new.importance),
        given.confidence.unwrap_or(new.confidence),
    );
    new.tags = Tags::new(given.tags.clone()).unwrap_or(Tags::stored(given.tags));
    (new.metadata, new.source) = (Object::stored(given.metadata), Object::stored(given.source));
    incoming.draft.piece_of = given.provenance.piece_of;
    incoming.draft.past = Past {
        status: given.status,
        version: given.version,
        access_count: given
            .access_count
            .as_i64()
            .or_else(|| given.access_count.as_str()?.parse().ok()),
        last_accessed_at: given.last_accessed_at,
        created_at: given.created_at,
        updated_at: given.updated_at,
        stated_at: given.provenance.stated_at,
    };
    Ok(Incoming {
        key: given.id,
        keeps_id: given.id.is_some(),
        ..incoming
    })
}

fn relation(given: ExportedRelation) -> Relation {
    let created_at = given.created_at.unwrap_or_else(Time::now);
    Relation {
        id: given.id.unwrap_or_else(Uuid::new_v4),
        from_atom_id: given.from_atom_id,
        to_atom_id: given.to_atom_id,
        relation_type: given.relation_type.into_inner(),
        weight: *given.weight.unwrap_or(Unit::one()),
        details: RelationDetails {
            metadata: given.metadata,
            created_at,
            updated_at: given.updated_at.unwrap_or(created_at),
        },
    }
}
