//! The tools behind `EXPOSE_MAINTENANCE_TOOLS`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::atom_tools::Detailed;
use super::memory_tools::yes;
use super::tool::Hint::{Idempotent, OpenWorld, ReadOnly};
use super::tool::{Call, Tool};
use crate::count::Count;
use crate::memory::Result;
use crate::memory::backfill::Lacking;
use crate::memory::browse::{History, Listing, Stats};
use crate::memory::fields::{Namespace, Unit, namespace_or_all};
use crate::memory::maintenance::consolidate::{Consolidated, Scan};
use crate::memory::maintenance::{JobType, Jobs};

pub fn all() -> Vec<Tool> {
    let reads = &[ReadOnly, Idempotent];
    vec![
        Tool::new(
            "atom_list",
            reads,
            "Page through atoms without a query, expired ones included.",
            list,
        ),
        Tool::new(
            "atom_history",
            reads,
            "Show what happened to an atom, and its earlier texts, newest first.",
            history,
        ),
        Tool::new(
            "atom_stats",
            reads,
            "Count atoms by status and kind, with averages and feedback.",
            stats,
        ),
        Tool::new(
            "atom_consolidate",
            &[Idempotent],
            "Mark near-duplicates among recent atoms with duplicate_of relations. It merges and deletes nothing.",
            consolidate,
        ),
        Tool::new(
            "atom_lifecycle_suggestions",
            reads,
            "List atoms that may deserve a review, more importance, or less. It changes nothing.",
            suggestions,
        ),
        Tool::new(
            "atom_reembed",
            &[Idempotent, OpenWorld],
            "Embed a batch of atoms that lack a vector of the database's model.",
            reembed,
        ),
        Tool::new(
            "foundation_health",
            reads,
            "Check the database, the embedder, the smart model and maintenance.",
            health,
        ),
        Tool::new(
            "foundation_diagnostics",
            reads,
            "Report the schema, pool, indexes, model use and recent jobs, with no memory's text.",
            diagnostics,
        ),
        Tool::new(
            "foundation_maintenance_run",
            &[Idempotent, OpenWorld],
            "Queue a maintenance job and return its id at once.",
            run,
        ),
        Tool::new(
            "foundation_maintenance_status",
            reads,
            "List recent maintenance jobs with their results.",
            status,
        ),
    ]
}

async fn list(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Listing>,
) -> Result<Value> {
    let atoms = call
        .memory
        .list(&call.grants, &given)
        .await?
        .into_iter()
        .map(|atom| atom.view(include_details));
    Ok(json!({"atoms": atoms.collect::<Vec<_>>(), "limit": given.limit, "offset": given.offset}))
}

#[derive(Deserialize, JsonSchema)]
struct Recent {
    id: Uuid,
    #[serde(default)]
    limit: Count<1, 200, 50>,
}

async fn history(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Recent>,
) -> Result<History> {
    call.memory
        .history(&call.grants, given.id, given.limit.get(), include_details)
        .await
}

#[derive(Deserialize, JsonSchema)]
struct Within {
    /// Omit for every namespace.
    #[serde(default, deserialize_with = "namespace_or_all")]
    namespace: Option<Namespace>,
}

async fn stats(call: Call, given: Within) -> Result<Stats> {
    call.memory
        .stats(&call.grants, given.namespace.as_ref())
        .await
}

#[derive(Deserialize, JsonSchema)]
struct Batch<const MOST: usize> {
    #[serde(flatten)]
    within: Within,
    #[serde(default)]
    limit: Count<1, MOST, 100>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Thresholds {
    #[serde(flatten)]
    batch: Batch<2000>,
    /// 0.9 unless given.
    lexical_threshold: Option<Unit>,
    /// 0.965 unless given.
    semantic_threshold: Option<Unit>,
}

async fn consolidate(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Thresholds>,
) -> Result<Consolidated> {
    let mut scan = Scan::of(given.batch.within.namespace, given.batch.limit.get());
    scan.lexical_threshold = given
        .lexical_threshold
        .map_or(scan.lexical_threshold, |it| *it as f32);
    scan.semantic_threshold = given
        .semantic_threshold
        .map_or(scan.semantic_threshold, |it| *it as f32);
    let done = call.memory.consolidate(&call.grants, &scan).await?;
    Ok(Consolidated {
        candidates: done.candidates.filter(|_| include_details),
        ..done
    })
}

async fn suggestions(call: Call, given: Batch<500>) -> Result<Value> {
    let found = call
        .memory
        .lifecycle_suggestions(
            &call.grants,
            given.within.namespace.as_ref(),
            given.limit.get(),
        )
        .await?;
    Ok(json!({"suggestions": found}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Reembed {
    #[serde(flatten)]
    batch: Batch<1000>,
    /// False also replaces vectors that an earlier model left behind.
    #[serde(default = "yes")]
    only_missing: bool,
}

async fn reembed(
    call: Call,
    Detailed {
        given,
        include_details,
    }: Detailed<Reembed>,
) -> Result<Value> {
    let lacking = if given.only_missing {
        Lacking::AnyVector
    } else {
        Lacking::OurVector
    };
    let Batch { within, limit } = given.batch;
    let done = call
        .memory
        .embed_lacking(
            &call.grants,
            within.namespace.as_ref(),
            lacking,
            limit.get(),
            |_| {},
        )
        .await?;
    let mut result = json!({"scanned": done.scanned, "updated": done.updated});
    match include_details {
        true => {
            result["failures"] = done
                .failures
                .iter()
                .map(|(id, error)| json!({"id": id, "error": error}))
                .collect()
        }
        false => result["failed"] = done.failures.len().into(),
    }
    Ok(result)
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

async fn health(call: Call, _: Nothing) -> Result<Value> {
    call.memory.health(&call.grants).await
}

async fn diagnostics(call: Call, _: Nothing) -> Result<Value> {
    call.app.wait().await.diagnostics(&call.grants).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Run {
    #[serde(default)]
    job_type: JobType,
}

async fn run(call: Call, given: Run) -> Result<Value> {
    Ok(
        match call
            .memory
            .request_maintenance(&call.grants, given.job_type)
            .await?
        {
            Some(id) => json!({"accepted": true, "jobID": id, "status": "queued"}),
            None => json!({"accepted": false, "reason": "maintenance_already_running"}),
        },
    )
}

#[derive(Deserialize, JsonSchema)]
struct Latest {
    #[serde(default)]
    limit: Count<1, 100, 20>,
}

async fn status(call: Call, given: Latest) -> Result<Jobs> {
    call.memory
        .maintenance_status(&call.grants, given.limit.get())
        .await
}
