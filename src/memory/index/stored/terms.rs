//! Keeps `atom_terms` and `namespace_words` in step with a namespace's atoms.

use foldhash::HashMap;
use serde_json::json;
use sqlx::PgPool;
use uuid::Uuid;

use crate::memory::index::rows::thread_key;
use crate::text::terms;
use crate::{crypto, db};

const PAGE: i64 = 2000;

/// The number under which a namespace's term is stored. Part of the stored format.
pub fn key(namespace: &str, stem: &str) -> i64 {
    let digest = crypto::sha256(format!("{namespace}\0{stem}"));
    i64::from_le_bytes(digest.as_chunks().0[0])
}

#[derive(sqlx::FromRow)]
struct Changed {
    id: Uuid,
    revision: i64,
    text: String,
}

/// Each page commits with the position that it reached, so any process can carry on from there.
pub async fn catch_up(pool: PgPool, namespace: String) -> sqlx::Result<()> {
    let is_behind = || {
        let behind = sqlx::query_scalar(
            "SELECT NOT EXISTS (SELECT FROM indexed_namespaces WHERE namespace = $1) OR EXISTS (
                 SELECT FROM indexed_namespaces AS done, LATERAL (
                     SELECT FROM atoms WHERE namespace = $1 AND (revision, id) > (done.revision, done.atom_id)
                     ORDER BY revision, id LIMIT 1
                 ) AS next WHERE done.namespace = $1
             )",
        );
        behind.bind(&namespace).fetch_one(&pool)
    };
    let mut full_pages = 0;
    if is_behind().await? {
        while index_page(&pool, &namespace).await? == PAGE {
            full_pages += 1;
        }
    }
    if full_pages > 0 {
        sqlx::raw_sql("ANALYZE atom_terms").execute(&pool).await?;
    }
    Ok(())
}

async fn index_page(pool: &PgPool, namespace: &str) -> sqlx::Result<i64> {
    let mut transaction = db::begin(pool).await?;
    // The upsert locks the row, so that two processes take turns.
    let (revision, after): (i64, Uuid) = sqlx::query_as(
        "INSERT INTO indexed_namespaces (namespace) VALUES ($1)
         ON CONFLICT (namespace) DO UPDATE SET namespace = $1 RETURNING revision, atom_id",
    )
    .bind(namespace)
    .fetch_one(&mut *transaction)
    .await?;
    let page: Vec<Changed> = sqlx::query_as(
        "SELECT id, revision, concat_ws(E'\\n', content, summary, array_to_string(tags, E'\\n')) AS text
         FROM atoms WHERE namespace = $1 AND (revision, id) > ($2, $3) ORDER BY revision, id LIMIT $4",
    )
    .bind(namespace)
    .bind(revision)
    .bind(after)
    .bind(PAGE)
    .fetch_all(&mut *transaction)
    .await?;
    if let Some(last) = page.last() {
        let mut known: HashMap<String, (i64, Uuid)> = HashMap::default();
        let rows = page.iter().map(|atom| {
            let mut keys = Vec::new();
            terms::tokenize(&atom.text, |token, _| {
                let new = || (key(namespace, &terms::stem(token)), atom.id);
                keys.push(
                    known
                        .get(token)
                        .copied()
                        .unwrap_or_else(|| *known.entry(token.to_owned()).or_insert_with(new))
                        .0,
                );
            });
            keys.sort_unstable();
            keys.dedup();
            json!({"id": atom.id, "terms": keys})
        });
        let rows = json!(rows.collect::<Vec<_>>());
        let spelled = known
            .into_iter()
            .filter(|(word, _)| terms::can_be_misspelled(word));
        let (words, holders): (Vec<String>, Vec<Uuid>) =
            spelled.map(|(word, (_, holder))| (word, holder)).unzip();
        // An atom that was deleted or moved since it was read is passed over.
        sqlx::query(concat!(
            "WITH present AS (
                 SELECT atoms.id, given.terms, created_at, coalesce(sequence, 0) AS sequence, ",
            thread_key!(),
            " AS thread FROM jsonb_to_recordset($2) AS given (id uuid, terms bigint[]) JOIN atoms USING (id)
                 WHERE namespace IS NOT DISTINCT FROM $1 FOR KEY SHARE OF atoms
             ), indexed AS (
                 INSERT INTO atom_terms (atom_id, namespace, terms, thread, created_at, sequence)
                 SELECT id, $1, terms, thread, created_at, sequence FROM present
                 ON CONFLICT (atom_id) DO UPDATE SET namespace = $1, terms = excluded.terms,
                     thread = excluded.thread, created_at = excluded.created_at, sequence = excluded.sequence
             ), spelled AS (
                 INSERT INTO namespace_words SELECT $1, word, id FROM unnest($3::text[], $4::uuid[]) AS given (word, id)
                 WHERE id IN (SELECT id FROM present) ON CONFLICT DO NOTHING
             )
             UPDATE indexed_namespaces SET revision = $5, atom_id = $6 WHERE namespace = $1"
        ))
        .bind(namespace)
        .bind(rows)
        .bind(words)
        .bind(holders)
        .bind(last.revision)
        .bind(last.id)
        .execute(&mut *transaction)
        .await?;
    }
    transaction.commit().await?;
    Ok(page.len() as i64)
}
