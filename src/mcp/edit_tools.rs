//! The `atom_*` tools that read, change and connect atoms by id, in the full profile.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::atom_tools::Detailed;
use super::memory_tools::yes;
use super::tool::Hint::{Destructive, Idempotent, OpenWorld, ReadOnly};
use super::tool::{Call, Tool};
use crate::count::Count;
use crate::memory::Result;
use crate::memory::atom::Atom;
use crate::memory::create::NewAtom;
use crate::memory::edit::Patch;
use crate::memory::feedback::NewFeedback;
use crate::memory::fields::{Object, Unit};
use crate::memory::merge::Merge;
use crate::memory::relations::{Edge, Neighbourhood};
use crate::memory::search::{Mode, Similar};

pub fn all() -> Vec<Tool> {
    vec![
        Tool::new(
            "atom_get",
            &[ReadOnly, Idempotent],
            "Read one atom by its id, whatever its status.",
            get,
        ),
        Tool::new(
            "atom_update",
            &[OpenWorld],
            "Change an atom's fields, status or namespace. Each field that you give is replaced whole.",
            update,
        ),
        Tool::new(
            "atom_find_similar",
            &[ReadOnly, Idempotent, OpenWorld],
            "Find the atoms in the same namespace that are most like one atom, such as before merging.",
            find_similar,
        ),
        Tool::new(
            "atom_delete",
            &[Destructive],
            "Archive an atom, mark it deleted, or erase it for good. Prefer archive, which can be undone.",
            delete,
        ),
        Tool::new(
            "atom_restore",
            &[],
            "Make an atom active again, from any status.",
            restore,
        ),
        Tool::new(
            "atom_link",
            &[Idempotent],
            "Relate one atom to another. With a weight of 0.65 or more, recalling either brings in the other.",
            link,
        ),
        Tool::new(
            "atom_unlink",
            &[Destructive],
            "Remove one relation between two atoms.",
            unlink,
        ),
        Tool::new(
            "atom_neighbors",
            &[ReadOnly, Idempotent],
            "List the atoms that are related to one atom, heaviest relation first.",
            neighbors,
        ),
        Tool::new(
            "atom_merge",
            &[Destructive],
            "Fold duplicates into a target, which gains their tags, metadata and relations. Their text is not added, so give content if the target lacks something.",
            merge,
        ),
        Tool::new(
            "atom_feedback",
            &[],
            "Say whether a recalled atom helped or misled. This moves its rank a little.",
            feedback,
        ),
        Tool::new(
            "atom_supersede",
            &[Destructive, OpenWorld],
            "Store a replacement for an outdated atom, link the two, and retire the old one.",
            supersede,
        ),
    ]
}

fn wrapped(atom: Atom, detailed: bool) -> Value {
    json!({"atom": atom.view(detailed)})
}

#[derive(Deserialize, JsonSchema)]
struct Id {
    id: Uuid,
}

async fn get(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Id>,
) -> Result<Value> {
    Ok(wrapped(
        call.memory.get(&call.grants, given.id).await?,
        include_details,
    ))
}

async fn restore(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Id>,
) -> Result<Value> {
    Ok(wrapped(
        call.memory.restore(&call.grants, given.id).await?,
        include_details,
    ))
}

#[derive(Deserialize, JsonSchema)]
struct Update {
    id: Uuid,
    #[serde(flatten)]
    patch: Patch,
}

async fn update(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Update>,
) -> Result<Value> {
    Ok(wrapped(
        call.memory
            .update(&call.grants, given.id, given.patch)
            .await?,
        include_details,
    ))
}

#[derive(Deserialize, JsonSchema)]
struct Like {
    id: Uuid,
    #[serde(default)]
    limit: Count<1, 50, 10>,
    #[serde(default)]
    mode: Mode,
}

async fn find_similar(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Like>,
) -> Result<Similar> {
    call.memory
        .find_similar(
            &call.grants,
            given.id,
            given.mode,
            given.limit.get(),
            include_details,
        )
        .await
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Removal {
    #[default]
    Archive,
    Delete,
    Hard,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    id: Uuid,
    #[serde(default)]
    mode: Removal,
    /// For hard: the id again.
    confirmation: Option<String>,
}

async fn delete(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Delete>,
) -> Result<Value> {
    let (Call { memory, grants, .. }, id) = (call, given.id);
    Ok(match given.mode {
        Removal::Archive => wrapped(memory.forget(&grants, id).await?, include_details),
        Removal::Delete => wrapped(memory.delete(&grants, id).await?, include_details),
        Removal::Hard => {
            memory
                .erase(&grants, id, given.confirmation.as_deref())
                .await?;
            json!({"atom": {"id": id, "status": "hard-deleted"}})
        }
    })
}

#[derive(Deserialize, JsonSchema)]
struct Link {
    #[serde(flatten)]
    edge: Edge,
    #[serde(default = "Unit::one")]
    weight: Unit,
    #[serde(default)]
    metadata: Object,
}

async fn link(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Link>,
) -> Result<Value> {
    let relation = call
        .memory
        .link(&call.grants, &given.edge, given.weight, &given.metadata)
        .await?;
    Ok(json!({"relation": relation.view(include_details)}))
}

async fn unlink(call: Call, edge: Edge) -> Result<Value> {
    Ok(json!({"removed": true, "relationID": call.memory.unlink(&call.grants, &edge).await?}))
}

async fn neighbors(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Neighbourhood>,
) -> Result<Value> {
    let found = call
        .memory
        .neighbours(&call.grants, &given)
        .await?
        .into_iter();
    let found = found.map(|it| json!({"relation": it.relation.view(include_details), "neighbor": it.atom.view(include_details)}));
    Ok(json!({"neighbors": found.collect::<Vec<_>>()}))
}

async fn merge(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Merge>,
) -> Result<Value> {
    let (atom, merged) = call.memory.merge(&call.grants, given).await?;
    Ok(json!({"atom": atom.view(include_details), "mergedAtomIDs": merged}))
}

async fn feedback(call: Call, given: NewFeedback) -> Result<Value> {
    Ok(json!({"feedback": call.memory.give_feedback(&call.grants, given).await?}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Supersede {
    #[serde(rename = "oldAtomID")]
    old: Uuid,
    replacement: NewAtom,
    /// False leaves the old atom active.
    #[serde(default = "yes")]
    archive_old: bool,
}

async fn supersede(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Supersede>,
) -> Result<Value> {
    let done = call
        .memory
        .supersede(
            &call.grants,
            given.old,
            given.replacement,
            given.archive_old,
        )
        .await?;
    Ok(json!({
        "oldAtom": done.old.view(include_details),
        "replacementAtom": done.new.view(include_details),
        "relation": done.relation.view(include_details),
    }))
}
