//! The `atom_*` tools that create and search, in the full profile.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::arguments;
use super::tool::Hint::{Idempotent, OpenWorld, ReadOnly};
use super::tool::{Call, Tool};
use crate::count::Count;
use crate::memory::atom::View;
use crate::memory::context::{Context, Listing};
use crate::memory::create::{NewAtom, Stored};
use crate::memory::search::{Found, Search};
use crate::memory::{Error, Result};
use crate::text::size::Cost;

pub fn all() -> Vec<Tool> {
    let reads = &[ReadOnly, Idempotent, OpenWorld];
    vec![
        Tool::new(
            "atom_create",
            &[OpenWorld],
            "Store one atom exactly as given, with full control of its fields. Unlike memory_remember, it never splits the text or retires another atom.",
            create,
        ),
        Tool::new(
            "atom_bulk_create",
            &[OpenWorld],
            "Store up to 100 atoms in order, such as the turns of a conversation. Each succeeds or fails alone unless atomic is true.",
            bulk_create,
        ),
        Tool::new(
            "atom_search",
            reads,
            "Find atoms by meaning and keywords, with filters, and get each as a record with its scores. To read memories for an answer, memory_recall is more compact.",
            search,
        ),
        Tool::new(
            "atom_context",
            reads,
            "Like memory_recall, with the filters of atom_search: varied, related atoms packed into a character and token budget.",
            context,
        ),
    ]
}

/// Arguments whose result can show every column.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Detailed<A> {
    #[serde(flatten)]
    pub given: A,
    /// Return every stored field.
    #[serde(default)]
    pub include_details: bool,
}

#[derive(Serialize)]
struct Created {
    created: bool,
    deduplicated: bool,
    atom: View,
}

impl Created {
    fn new(Stored { created, atom }: Stored, detailed: bool) -> Self {
        Self {
            created,
            deduplicated: !created,
            atom: atom.view(detailed),
        }
    }
}

async fn create(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<NewAtom>,
) -> Result<Created> {
    Ok(Created::new(
        call.memory.create(&call.grants, given).await?,
        include_details,
    ))
}

#[derive(Deserialize, JsonSchema)]
struct Bulk {
    #[serde(deserialize_with = "each_alone")]
    #[schemars(with = "Vec<NewAtom>", length(min = 1, max = 100))]
    items: Vec<std::result::Result<NewAtom, String>>,
    /// Store all or none.
    #[serde(default)]
    atomic: bool,
}

/// Reads each item by itself, so that a bad one fails alone.
fn each_alone<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Vec<std::result::Result<NewAtom, String>>, D::Error> {
    let items = Vec::<Value>::deserialize(deserializer)?;
    if !(1..=100).contains(&items.len()) {
        return Err(serde::de::Error::custom(format!(
            "must hold 1 to 100 items, and holds {}",
            items.len()
        )));
    }
    Ok(items.into_iter().map(arguments::parse).collect())
}

#[derive(Serialize)]
struct BulkResult {
    results: Vec<Item>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    atomic: bool,
}

#[derive(Serialize)]
struct Item {
    index: usize,
    ok: bool,
    #[serde(flatten)]
    created: Option<Created>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

async fn bulk_create(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Bulk>,
) -> Result<BulkResult> {
    let stored = call
        .memory
        .create_each(&call.grants, given.items, given.atomic)
        .await?;
    let results = stored.into_iter().enumerate().map(|(index, result)| Item {
        index,
        ok: result.is_ok(),
        error: result.as_ref().err().map(Error::to_string),
        created: result
            .ok()
            .map(|stored| Created::new(stored, include_details)),
    });
    Ok(BulkResult {
        results: results.collect(),
        atomic: given.atomic && include_details,
    })
}

async fn search(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Search>,
) -> Result<Found> {
    call.memory
        .search(&call.grants, given, include_details)
        .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Packing {
    #[serde(flatten)]
    search: Search,
    #[serde(default)]
    max_characters: Count<256, 50_000, 8000>,
    max_tokens: Option<Count<64, 20_000, 2000>>,
    /// Also list the packed atoms.
    #[serde(default)]
    include_atoms: bool,
    /// Also list them, with their metadata and source.
    #[serde(default)]
    include_metadata: bool,
}

async fn context(call: Call, given: Packing) -> Result<Context> {
    let budget = Cost::budget(given.max_characters.get(), given.max_tokens.map(Count::get));
    let listing = match (given.include_metadata, given.include_atoms) {
        (true, _) => Listing::AtomsWithMetadata,
        (_, true) => Listing::Atoms,
        _ => Listing::None,
    };
    call.memory
        .context(&call.grants, given.search, budget, listing)
        .await
}
