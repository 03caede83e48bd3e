//! Writes the portable JSONL format, from one snapshot.

use std::io::Write;

use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::json;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgConnection};

use super::Provenance;
use crate::auth::Grants;
use crate::memory::Memory;
use crate::memory::atom::{Atom, with_atom_columns};
use crate::memory::browse::Version;
use crate::memory::feedback::Feedback;
use crate::memory::fields::Namespace;
use crate::memory::relations::Relation;
use crate::time::Time;

pub struct Exported {
    pub atoms: u64,
    pub relations: u64,
    pub feedback: u64,
    pub versions: u64,
}

#[derive(Serialize, FromRow)]
struct WholeAtom {
    #[serde(flatten)]
    #[sqlx(flatten)]
    atom: Atom,
    #[serde(flatten)]
    #[sqlx(flatten)]
    provenance: Provenance,
}

struct Exporter<'a, W, P> {
    connection: &'a mut PgConnection,
    scope: Option<Vec<String>>,
    output: W,
    progress: P,
}

impl<W: Write, P: Fn()> Exporter<'_, W, P> {
    async fn lines<T>(&mut self, kind: &str, sql: &'static str) -> anyhow::Result<u64>
    where
        T: Serialize + for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let (mut rows, mut count) = (
            sqlx::query_as::<_, T>(sql)
                .bind(&self.scope)
                .fetch(&mut *self.connection),
            0,
        );
        while let Some(row) = rows.try_next().await? {
            writeln!(
                self.output,
                r#"{{"type":"{kind}","{kind}":{}}}"#,
                serde_json::to_string(&row)?
            )?;
            (self.progress)();
            count += 1;
        }
        Ok(count)
    }
}

impl Memory {
    pub async fn export(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
        mut output: impl Write,
        progress: impl Fn(),
    ) -> anyhow::Result<Exported> {
        let scope = self.scope(grants, namespace).await?;
        let mut snapshot = self
            .pool
            .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            .await?;
        writeln!(
            output,
            "{}",
            json!({"type": "foundation_export", "version": 1, "exported_at": Time::now()})
        )?;
        let mut exporter = Exporter {
            connection: &mut snapshot,
            scope,
            output,
            progress,
        };
        let atoms = with_atom_columns!(
            "SELECT stated_at, piece_of,",
            "FROM atoms WHERE $1::text[] IS NULL OR namespace = ANY($1) ORDER BY created_at, sequence, id"
        );
        let relations = "SELECT link.* FROM atom_relations AS link
            JOIN atoms AS one ON one.id = from_atom_id JOIN atoms AS other ON other.id = to_atom_id
            WHERE $1::text[] IS NULL OR (one.namespace = ANY($1) AND other.namespace = ANY($1)) ORDER BY link.created_at, link.id";
        let feedback = "SELECT given.* FROM atom_feedback AS given JOIN atoms ON atoms.id = atom_id
            WHERE $1::text[] IS NULL OR namespace = ANY($1) ORDER BY given.created_at, given.id";
        let versions =
            "SELECT earlier.* FROM atom_versions AS earlier JOIN atoms ON atoms.id = atom_id
            WHERE $1::text[] IS NULL OR (atoms.namespace = ANY($1) AND earlier.namespace = ANY($1)) ORDER BY valid_until, earlier.id";
        let exported = Exported {
            atoms: exporter.lines::<WholeAtom>("atom", atoms).await?,
            relations: exporter.lines::<Relation>("relation", relations).await?,
            feedback: exporter.lines::<Feedback>("feedback", feedback).await?,
            versions: exporter.lines::<Version>("history", versions).await?,
        };
        exporter.output.flush()?;
        Ok(exported)
    }
}
