//! Reads the `atoms_db` table of the Foundation that came before MCP.

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Importer, Incoming, Item};
use crate::config;
use crate::memory::atom::Kind;
use crate::memory::fields::{Namespace, Object};

pub struct Table {
    connection: PgConnection,
    page_query: String,
    settings: config::Legacy,
    namespace: Namespace,
}

/// Read through JSON, since these columns differ in type, or are absent, from one install to the next.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Columns {
    content: Option<String>,
    metadata: Value,
    #[serde(rename = "type")]
    kind: Option<String>,
    parent: Value,
    created_at: Option<String>,
}

#[derive(Default)]
pub struct Progress {
    pub scanned: usize,
    pub imported: u64,
    pub failed: usize,
    /// Where to resume.
    pub last_id: Option<i64>,
    /// Those of the latest batch, by id.
    pub faults: Vec<(i64, String)>,
}

impl Table {
    pub async fn open(settings: &config::Legacy) -> anyhow::Result<Self> {
        let namespace = Namespace::new(&settings.namespace)
            .map_err(|fault| anyhow::anyhow!("LEGACY_NAMESPACE {fault}"))?;
        let url = settings
            .database_url
            .as_ref()
            .context("LEGACY_DATABASE_URL is required")?;
        let connected =
            PgConnection::connect_with(&crate::db::outside_options(url.expose())?).await;
        let mut connection = connected.context("cannot connect to LEGACY_DATABASE_URL")?;
        // PostgreSQL reads the name and writes it back quoted, so it cannot be anything but a table.
        let table = sqlx::query_scalar::<_, Option<String>>("SELECT to_regclass($1)::text")
            .bind(&settings.atoms_table);
        let table = table.fetch_one(&mut connection).await.ok().flatten();
        let table = table.with_context(|| {
            format!(
                "LEGACY_ATOMS_TABLE: there is no table {}",
                settings.atoms_table
            )
        })?;
        let page_query = format!(
            "SELECT id::bigint, pg_typeof(id) = 'bigint'::regtype, to_jsonb(old) - 'embedding' - 'vector'
             FROM {table} AS old WHERE id > $1 ORDER BY id LIMIT $2"
        );
        Ok(Self {
            connection,
            page_query,
            settings: settings.clone(),
            namespace,
        })
    }

    /// Imports batch after batch, telling `report` of each. Returns how many rows could not be read.
    pub async fn import(
        &mut self,
        importer: &mut Importer<'_>,
        is_dry_run: bool,
        report: impl Fn(&Progress),
    ) -> anyhow::Result<usize> {
        let mut progress = Progress {
            last_id: self.settings.resume_after_id,
            ..Progress::default()
        };
        loop {
            let page = self.page_after(progress.last_id).await?;
            let Some(end) = page.last().map(|(id, _)| *id) else {
                return Ok(progress.failed);
            };
            progress.scanned += page.len();
            progress.faults.clear();
            let items = Vec::from_iter(page.into_iter().filter_map(|(id, item)| {
                item.map_err(|fault| progress.faults.push((id, fault))).ok()
            }));
            progress.failed += progress.faults.len();
            let stops = progress.failed > 0 && self.settings.atomic_batch && !is_dry_run;
            if !stops {
                importer.add(items).await?;
                (progress.last_id, progress.imported) =
                    (Some(end), importer.tally.created + importer.tally.present);
            }
            report(&progress);
            anyhow::ensure!(
                !stops,
                "this batch was not imported. Mend those rows, or set LEGACY_ATOMIC_BATCH=false to pass over them; resume with LEGACY_RESUME_AFTER_ID"
            );
        }
    }

    /// The next batch, with each row's id.
    async fn page_after(
        &mut self,
        id: Option<i64>,
    ) -> anyhow::Result<Vec<(i64, Result<Item, String>)>> {
        let page =
            sqlx::query_as(AssertSqlSafe(self.page_query.as_str())).bind(id.unwrap_or(i64::MIN));
        let page: Vec<(i64, bool, Json<Value>)> = page
            .bind(i64::from(self.settings.batch_size))
            .fetch_all(&mut self.connection)
            .await?;
        Ok(page
            .into_iter()
            .map(|(id, is_big, Json(row))| (id, self.item(id, is_big, row)))
            .collect())
    }

    fn item(&self, id: i64, is_big: bool, row: Value) -> Result<Item, String> {
        let old: Columns = serde_json::from_value(row).map_err(|error| error.to_string())?;
        // A time without a zone is taken as UTC.
        let written = old
            .created_at
            .as_ref()
            .and_then(|text| text.parse().or_else(|_| format!("{text}Z").parse()).ok());
        let mut incoming =
            Incoming::new(&old.content.unwrap_or_default(), &self.namespace, written)?;
        let new = &mut incoming.draft.new;
        new.kind = match old.kind.as_deref() {
            Some("aicreated") => Kind::Observation,
            Some("imported") => Kind::Note,
            _ => Kind::Fact,
        };
        if let Value::Object(metadata) = old.metadata {
            new.metadata = Object::new(metadata).map_err(|fault| format!("metadata {fault}"))?;
        }
        new.source = Object::from_json(json!({
            "type": "legacy_foundation",
            "legacy_table": self.settings.atoms_table,
            "legacy_id": if is_big { json!(id.to_string()) } else { json!(id) },
            "legacy_parent": old.parent,
            "legacy_created_at": written,
        }))?;
        Ok(incoming.into())
    }
}
