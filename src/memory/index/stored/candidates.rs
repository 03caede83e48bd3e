//! The first stage in SQL: the best atoms by terms, by vector and by date that pass the filter.

use foldhash::HashMap;
use sqlx::AssertSqlSafe;
use sqlx::types::Json;
use uuid::Uuid;

use super::{hnsw, terms};
use crate::memory::browse::Sort;
use crate::memory::index::rows::Rows;
use crate::memory::rank::{self, Filter};
use crate::memory::vectors::Embedding;
use crate::text::dates::Period;
use crate::text::terms::{QueryTerm, Role, can_be_misspelled, is_near, query_terms, stem};

const CANDIDATES: i64 = 120;
/// Counting a term's atoms stops here, where it is common by any measure.
const MOST_COUNTED: i64 = 5000;
/// Commoner terms only add to the score of atoms that rarer ones found.
const MOST_SCORED: i64 = 15_000;
const MOST_TERMS: usize = 256;
const MOST_NEAR_MISS_SEARCHES: usize = 4;

/// `Filter::admits` for a row of `atoms`, with the filter as `$2`. Inside a CASE, so that the planner
/// does not guess it to be very selective and pass over an index.
macro_rules! admitted {
    () => {
        "CASE WHEN ($2->'statuses' ? status OR ($2->'statuses' = '[]' AND status = 'active'))
             AND (expires_at IS NULL OR ($2->'includeExpired')::bool OR expires_at > coalesce(($2->>'asOf')::timestamptz, now()))
             AND ($2->'kinds' = '[]' OR $2->'kinds' ? kind)
             AND ($2->'tagsAny' = '[]' OR $2->'tagsAny' ?| tags)
             AND ($2->'tagsAll' = '[]' OR $2->'tagsAll' <@ to_jsonb(tags))
             AND importance >= coalesce(($2->>'minImportance')::float8, 0)
             AND confidence >= coalesce(($2->>'minConfidence')::float8, 0)
             AND atoms.created_at >= coalesce(($2->>'createdAfter')::timestamptz, '-infinity')
             AND atoms.created_at - interval '1 ms'
                 < least(($2->>'createdBefore')::timestamptz, ($2->>'asOf')::timestamptz, 'infinity')
         THEN true END"
    };
}

/// A stretch of the atoms that pass the filter, in the order of [`Sort::key`]. None stands for every namespace.
pub async fn listed(
    pool: &sqlx::PgPool,
    scope: Option<Vec<String>>,
    filter: &Filter,
    sort: Sort,
    places: std::ops::Range<usize>,
) -> sqlx::Result<Vec<Uuid>> {
    let order = match sort {
        Sort::Updated => "updated_at DESC",
        Sort::Created => "created_at DESC",
        Sort::Importance => "importance DESC, updated_at DESC",
    };
    let ids = sqlx::query_scalar(AssertSqlSafe(format!(
        "SELECT id FROM atoms WHERE ($1::text[] IS NULL OR namespace = ANY($1)) AND {}
         ORDER BY {order}, sequence DESC NULLS LAST, id LIMIT $3 OFFSET $4",
        admitted!()
    )));
    ids.bind(scope)
        .bind(Json(filter))
        .bind(places.len() as i64)
        .bind(places.start as i64)
        .fetch_all(pool)
        .await
}

pub struct Finder<'a> {
    pub rows: &'a Rows,
    pub namespace: &'a str,
    pub filter: Json<&'a Filter>,
}

impl Finder<'_> {
    /// Also notes how many atoms hold each of the text's stems.
    pub async fn by_terms(
        &self,
        text: &str,
        atoms: i64,
        holders: &mut HashMap<String, f32>,
    ) -> sqlx::Result<Vec<Uuid>> {
        let mut asked = query_terms(text);
        asked.truncate(MOST_TERMS);
        let mut counted = self
            .count(asked.iter().map(|term| term.stem.clone()).collect())
            .await?;
        let absent = asked
            .iter()
            .zip(&counted)
            .filter(|(term, (_, count))| *count == 0 && term.role != Role::Variant);
        let mut near_misses = Vec::new();
        for (term, _) in absent
            .filter(|(term, _)| can_be_misspelled(&term.token))
            .take(MOST_NEAR_MISS_SEARCHES)
            .collect::<Vec<_>>()
        {
            near_misses.extend(self.near(term).await?);
        }
        counted.extend(self.count(near_misses).await?);
        counted.retain(|(_, count)| *count > 0);
        counted.sort_by_key(|(_, count)| *count);
        holders.extend(
            counted
                .iter()
                .filter(|(_, count)| *count < MOST_COUNTED)
                .map(|(stem, count)| (stem.clone(), *count as f32)),
        );

        let keys: Vec<i64> = counted
            .iter()
            .map(|(stem, _)| terms::key(self.namespace, stem))
            .collect();
        let weights: Vec<f32> = counted
            .iter()
            .map(|(_, count)| rank::rarity(atoms.max(*count) as f32, *count as f32))
            .collect();
        let mut total = 0;
        let within_reach = |(_, count): &&(String, i64)| {
            total += count;
            *count < MOST_COUNTED && total <= MOST_SCORED
        };
        let rare = counted
            .iter()
            .take_while(within_reach)
            .count()
            .max(1)
            .min(keys.len());
        let found = self.best_holders(&keys[..rare], &keys, &weights).await?;
        if found.len() >= CANDIDATES as usize / 4 || rare == keys.len() {
            return Ok(found);
        }
        self.best_holders(&keys, &keys, &weights).await
    }

    async fn count(&self, stems: Vec<String>) -> sqlx::Result<Vec<(String, i64)>> {
        if stems.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<i64> = stems
            .iter()
            .map(|stem| terms::key(self.namespace, stem))
            .collect();
        let mut transaction = self.through_indexes().await?;
        let counts: Vec<i64> = sqlx::query_scalar(
            "SELECT (SELECT count(*) FROM (SELECT FROM atom_terms WHERE terms @> ARRAY[key] LIMIT $2) AS holders)
             FROM unnest($1::bigint[]) AS key",
        )
        .bind(keys)
        .bind(MOST_COUNTED)
        .fetch_all(&mut *transaction)
        .await?;
        Ok(stems.into_iter().zip(counts).collect())
    }

    /// A read in which a LIMIT cannot tempt the planner to scan a whole table, and in which it
    /// knows the namespace, as it must to use a partial index.
    async fn through_indexes(&self) -> sqlx::Result<sqlx::Transaction<'static, sqlx::Postgres>> {
        let settings = "BEGIN READ ONLY; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
            SET LOCAL plan_cache_mode = force_custom_plan";
        self.rows.pool.begin_with(settings).await
    }

    /// The stems of stored words that the term may be a slip for. They share its first letter.
    async fn near(&self, term: &QueryTerm) -> sqlx::Result<Vec<String>> {
        let words: Vec<String> = sqlx::query_scalar(
            "SELECT word FROM namespace_words
             WHERE namespace = $1 AND word >= left($2, 1) AND word < left($2, 1) || chr(1114111)
                 AND (abs(length(word) - length($2)) <= 2 OR starts_with(word, $2))",
        )
        .bind(self.namespace)
        .bind(&term.token)
        .fetch_all(&self.rows.pool)
        .await?;
        Ok(words
            .iter()
            .filter(|word| is_near(&term.token, word))
            .take(8)
            .map(|word| stem(word).into_owned())
            .collect())
    }

    async fn best_holders(
        &self,
        required: &[i64],
        keys: &[i64],
        weights: &[f32],
    ) -> sqlx::Result<Vec<Uuid>> {
        let best = sqlx::query_scalar(concat!(
            "SELECT atom_id FROM (
                 SELECT atom_id FROM atom_terms WHERE terms && $3
                 ORDER BY (SELECT sum(weight) FROM unnest($4::bigint[], $5::float4[]) AS asked (key, weight) WHERE key = ANY(terms)) DESC,
                     cardinality(terms)
                 OFFSET 0
             ) AS ranked WHERE (SELECT namespace = $1 AND ",
            admitted!(),
            " FROM atoms WHERE id = atom_id) LIMIT $6"
        ));
        let best = best
            .bind(self.namespace)
            .bind(self.filter)
            .bind(required)
            .bind(keys)
            .bind(weights);
        best.bind(CANDIDATES)
            .fetch_all(&mut *self.through_indexes().await?)
            .await
    }

    pub async fn by_vector(&self, vector: &[f32]) -> sqlx::Result<Vec<Uuid>> {
        let Some(model) = &self.rows.model else {
            return Ok(Vec::new());
        };
        let nearest = |distance: &str| {
            let sql = format!(
                "SELECT id FROM atoms WHERE namespace = $1 AND embedding_provider = $3 AND embedding_model = $4
                     AND embedding_dimensions = {} AND {} ORDER BY {distance} LIMIT $6",
                vector.len(),
                admitted!()
            );
            let nearest = sqlx::query_scalar(AssertSqlSafe(sql))
                .bind(self.namespace)
                .bind(self.filter);
            nearest
                .bind(&model.provider)
                .bind(&model.name)
                .bind(Embedding::from(vector.to_vec()))
                .bind(CANDIDATES)
        };
        if let Some(kind) = hnsw::indexed_type(vector.len()) {
            let mut transaction = self.through_indexes().await?;
            if hnsw::prepare_scan(&mut transaction, self.namespace, model, vector.len()).await? {
                let found = nearest(&format!("embedding::{kind} <=> $5::{kind}"))
                    .fetch_all(&mut *transaction)
                    .await?;
                // A scan gives up after a while, and a narrow filter can then leave it short.
                if found.len() == CANDIDATES as usize {
                    return Ok(found);
                }
            }
        }
        nearest("embedding <=> $5").fetch_all(&self.rows.pool).await
    }

    pub async fn by_period(&self, period: Period) -> sqlx::Result<Vec<Uuid>> {
        let latest = sqlx::query_scalar(concat!(
            "SELECT atom_id FROM (
                 SELECT atom_id FROM atom_terms
                 WHERE namespace = $1 AND created_at >= $3::date::timestamp AT TIME ZONE 'UTC'
                     AND created_at < ($4::date + 1)::timestamp AT TIME ZONE 'UTC'
                 ORDER BY created_at DESC OFFSET 0
             ) AS dated WHERE (SELECT namespace = $1 AND ",
            admitted!(),
            " FROM atoms WHERE id = atom_id) LIMIT $5"
        ));
        let storable = |day: chrono::NaiveDate| {
            day.max(chrono::NaiveDate::default() - chrono::Days::new(700_000))
        };
        let latest = latest
            .bind(self.namespace)
            .bind(self.filter)
            .bind(storable(period.first))
            .bind(storable(period.last));
        latest.bind(CANDIDATES / 2).fetch_all(&self.rows.pool).await
    }
}
