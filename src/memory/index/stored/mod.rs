//! Serves a namespace that is too large to be resident, from PostgreSQL.
//!
//! Each search builds a small shard: the best candidates by terms and by vector, their neighbours,
//! and a random sample that stands for everything else. The one ranker then treats it like any other.

mod candidates;
mod hnsw;
mod terms;

use foldhash::{HashMap, HashSet};
use foundation_actors::batcher::Vector;
use sqlx::types::Json;
use uuid::Uuid;

use super::Shard;
use super::rows::{Rows, is_strong, select_entries};
use crate::memory::Result;
use crate::memory::rank::Filter;
use candidates::Finder;
pub use candidates::listed;
pub use hnsw::Builder;

/// A namespace no larger than this is simply read whole.
const SMALL: i64 = 200;
const SAMPLE: i64 = 150;
/// From each list, the candidates whose neighbours and relations are fetched too.
const SEEDS: usize = 30;
const BY_IDS: &str = select_entries!(
    "unnest($5::uuid[]) AS wanted (id) JOIN atoms USING (id) WHERE namespace IS NOT DISTINCT FROM $4"
);

pub struct Wanted<'a> {
    /// The query and its parts, and their vectors if there are any.
    pub texts: &'a [String],
    pub vectors: &'a [Vector],
    pub uses_keywords: bool,
    pub filter: &'a Filter,
}

/// How a shard relates to the larger namespace that it was drawn from.
#[derive(Default)]
pub struct Sampling {
    /// The sampled atoms, each of which stands for `weight` atoms. A candidate stands for itself.
    pub sampled: HashSet<Uuid>,
    pub weight: f32,
    /// How many atoms hold each of the rarer stems searched. The sample tells that of common ones.
    pub holders: HashMap<String, f32>,
    /// Atoms whose predecessor in their thread was not fetched.
    pub after_gap: HashSet<Uuid>,
}

pub async fn draw(
    rows: &Rows,
    builder: &Builder,
    namespace: &str,
    atoms: i64,
    wanted: &Wanted<'_>,
) -> Result<Shard> {
    let mut shard = Shard::new(namespace);
    // The count may be a minute old, so the limit shows whether the namespace is still small.
    if atoms <= SMALL {
        let whole = rows.query(
            select_entries!("atoms WHERE namespace = $4 LIMIT $5"),
            namespace,
        );
        rows.load(whole.bind(SMALL + 1), &mut shard).await?;
        if shard.atoms() <= SMALL as usize {
            return Ok(shard);
        }
        shard = Shard::new(namespace);
    }
    // In a task of its own, so that a caller who gives up does not waste the first, long run.
    tokio::spawn(terms::catch_up(rows.pool.clone(), namespace.to_owned())).await??;

    let finder = Finder {
        rows,
        namespace,
        filter: Json(wanted.filter),
    };
    let mut sampling = Sampling::default();
    let mut lists = Vec::new();
    for text in wanted.texts.iter().filter(|_| wanted.uses_keywords) {
        lists.push(finder.by_terms(text, atoms, &mut sampling.holders).await?);
    }
    for vector in wanted.vectors {
        builder.want(namespace, atoms, vector.len());
        lists.push(finder.by_vector(vector).await?);
    }
    if let Some(period) = wanted.filter.period_in(&wanted.texts[0]) {
        lists.push(finder.by_period(period).await?);
    }
    let seeds: Vec<Uuid> = lists
        .iter()
        .flat_map(|list| list.iter().take(SEEDS))
        .copied()
        .collect();
    let (around, sample): (Vec<Uuid>, Vec<Uuid>) = sqlx::query_as(concat!(
        "SELECT ARRAY(
             SELECT near.atom_id FROM atom_terms AS seed, LATERAL (
                 (SELECT atom_id FROM atom_terms WHERE namespace = $1 AND thread = seed.thread
                      AND (created_at, sequence, atom_id) < (seed.created_at, seed.sequence, seed.atom_id)
                  ORDER BY created_at DESC, sequence DESC, atom_id DESC LIMIT 2)
                 UNION ALL
                 (SELECT atom_id FROM atom_terms WHERE namespace = $1 AND thread = seed.thread
                      AND (created_at, sequence, atom_id) > (seed.created_at, seed.sequence, seed.atom_id)
                  ORDER BY created_at, sequence, atom_id LIMIT 2)
                 UNION ALL
                 (SELECT CASE WHEN from_atom_id = seed.atom_id THEN to_atom_id ELSE from_atom_id END FROM atom_relations
                  WHERE (from_atom_id = seed.atom_id OR to_atom_id = seed.atom_id) AND ",
        is_strong!(),
        " ORDER BY weight DESC LIMIT 10)
             ) AS near WHERE seed.atom_id = ANY($2)
         ),
         -- Ids are random, so the lowest are a fair sample.
         ARRAY(SELECT atom_id FROM atom_terms WHERE namespace = $1 ORDER BY atom_id LIMIT $3)"
    ))
    .bind(namespace)
    .bind(seeds)
    .bind(SAMPLE)
    .fetch_one(&rows.pool)
    .await?;

    let chosen: HashSet<Uuid> = lists.into_iter().flatten().chain(around).collect();
    sampling.sampled = sample
        .into_iter()
        .filter(|id| !chosen.contains(id))
        .collect();
    sampling.weight =
        ((atoms as f32 - chosen.len() as f32) / sampling.sampled.len().max(1) as f32).max(1.0);
    let mut ids: Vec<Uuid> = chosen
        .into_iter()
        .chain(sampling.sampled.iter().copied())
        .collect();
    ids.sort_unstable();
    let gaps = sqlx::query_scalar(
        "SELECT atom_id FROM atom_terms AS later WHERE atom_id = ANY($1) AND thread IS NOT NULL AND (
             SELECT atom_id FROM atom_terms WHERE namespace = later.namespace AND thread = later.thread
                 AND (created_at, sequence, atom_id) < (later.created_at, later.sequence, later.atom_id)
             ORDER BY created_at DESC, sequence DESC, atom_id DESC LIMIT 1
         ) <> ALL($1)",
    );
    let loading = rows.load(rows.query(BY_IDS, namespace).bind(&ids), &mut shard);
    let ((), gaps): ((), Vec<Uuid>) =
        tokio::try_join!(loading, gaps.bind(&ids).fetch_all(&rows.pool))?;
    sampling.after_gap = gaps.into_iter().collect();
    shard.sampling = Some(sampling);
    Ok(shard)
}
