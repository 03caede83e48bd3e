//! Writes imported rows in batches. It adds only what is missing, so a second run changes nothing.

use foldhash::HashMap;
use serde::Serialize;
use serde_json::json;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Incoming, Item, Piece, derived_id};
use crate::auth::Grants;
use crate::memory::atom::Status;
use crate::memory::create::Stored;
use crate::memory::store::{Draft, Write};
use crate::memory::{Memory, Result};

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct Tally {
    pub created: u64,
    /// Atoms that were there already.
    pub present: u64,
    pub relations: u64,
    pub feedback: u64,
    pub versions: u64,
}

pub struct Importer<'a> {
    memory: &'a Memory,
    grants: &'a Grants,
    /// Holds a temporary table of where each key went, which can be larger than memory.
    keys: PgConnection,
    /// Atoms with a later `sequence` were written since this import began.
    began_at: i64,
    dry_run: bool,
    pub tally: Tally,
}

#[derive(Clone, sqlx::FromRow)]
struct Landed {
    key: Uuid,
    id: Uuid,
    namespace: String,
}

impl<'a> Importer<'a> {
    /// With `dry_run`, each batch is written and then rolled back.
    pub async fn new(memory: &'a Memory, grants: &'a Grants, dry_run: bool) -> Result<Self> {
        grants.check_may_write()?;
        let mut keys = memory.pool.acquire().await?.detach();
        sqlx::raw_sql(
            "CREATE TEMPORARY TABLE landed (key uuid PRIMARY KEY, id uuid, namespace text);
             CREATE TEMPORARY TABLE rolled_back (id uuid PRIMARY KEY)",
        )
        .execute(&mut keys)
        .await?;
        let began_at = sqlx::query_scalar("SELECT nextval('atoms_sequence_seq')")
            .fetch_one(&mut keys)
            .await?;
        Ok(Self {
            memory,
            grants,
            keys,
            began_at,
            dry_run,
            tally: Tally::default(),
        })
    }

    /// Returns the items that failed, by their place in `items`.
    pub async fn add(&mut self, items: Vec<Item>) -> Result<Vec<(usize, String)>> {
        let (mut atoms, mut others) = (Vec::new(), Vec::new());
        for (place, Item(piece)) in items.into_iter().enumerate() {
            match piece {
                Piece::Atom(incoming) => atoms.push(*incoming),
                other => others.push((place, other)),
            }
        }
        if !atoms.is_empty() {
            self.add_atoms(atoms).await?;
        }
        if others.is_empty() {
            Ok(Vec::new())
        } else {
            self.add_attachments(others).await
        }
    }

    async fn finish(&self, write: Write<'_>) -> Result<()> {
        if self.dry_run {
            Ok(())
        } else {
            write.commit().await
        }
    }

    async fn add_atoms(&mut self, atoms: Vec<Incoming>) -> Result<()> {
        let namespaces: Vec<&str> = atoms
            .iter()
            .map(|it| it.draft.new.namespace.as_str())
            .collect();
        let mut write = self.memory.write(self.grants, &namespaces).await?;
        let holders = sqlx::query_as("SELECT id, namespace, content FROM atoms WHERE id = ANY($1)");
        let holders: Vec<(Uuid, String, String)> = holders
            .bind(atoms.iter().flat_map(Incoming::ids).collect::<Vec<_>>())
            .fetch_all(&mut *write.transaction)
            .await?;
        let mut taken: HashMap<Uuid, (String, String)> = holders
            .into_iter()
            .map(|(id, namespace, text)| (id, (namespace, text)))
            .collect();

        let (mut landed, mut drafts, mut keys) = (Vec::new(), Vec::<Draft>::new(), Vec::new());
        for mut incoming in atoms {
            let (ids, new) = (incoming.ids(), &incoming.draft.new);
            let (namespace, text) = (new.namespace.to_string(), new.content.to_string());
            // It came before. Whatever has happened to it since stands.
            let stands = |id: &Uuid| {
                taken.get(id).is_some_and(|held| {
                    held.0 == namespace && (incoming.keeps_id || held.1 != text)
                })
            };
            if let Some(id) = ids.into_iter().find(stands) {
                self.tally.present += 1;
                landed.extend(incoming.key.map(|key| (key, id, namespace)));
                continue;
            }
            incoming.draft.id = ids
                .into_iter()
                .find(|id| !taken.contains_key(id))
                .unwrap_or(incoming.draft.id);
            taken.insert(incoming.draft.id, (namespace, text));
            keys.push(incoming.key);
            drafts.push(incoming.draft);
        }
        let (mut created, mut hidden) = (Vec::new(), Vec::new());
        for ((key, draft), stored) in keys
            .into_iter()
            .zip(&drafts)
            .zip(write.create_all(&drafts).await?)
        {
            let Stored {
                created: is_new,
                atom,
            } = stored?;
            if is_new {
                created.push(derived_id(&[&atom.namespace, &atom.content]));
            } else if atom.status != Status::Active
                && draft.past.status.is_none_or(|it| it == Status::Active)
            {
                hidden.push(atom.id);
            }
            landed.extend(key.map(|key| (key, atom.id, atom.namespace)));
        }
        if !hidden.is_empty() {
            // Of two copies that one import brings together, a retired one must not hide a live one.
            let revive = sqlx::query(
                "UPDATE atoms SET status = 'active' WHERE id = ANY($1) AND sequence > $2",
            );
            revive
                .bind(hidden)
                .bind(self.began_at)
                .execute(&mut *write.transaction)
                .await?;
        }
        self.finish(write).await?;
        let mut new = created.len() as u64;
        if self.dry_run {
            // An earlier batch may have counted the same text.
            let note = sqlx::query(
                "INSERT INTO rolled_back SELECT unnest($1::uuid[]) ON CONFLICT DO NOTHING",
            );
            new = note
                .bind(created)
                .execute(&mut self.keys)
                .await?
                .rows_affected();
        }
        self.tally.created += new;
        self.tally.present += drafts.len() as u64 - new;

        let (keys, ids, namespaces): (Vec<_>, Vec<_>, Vec<_>) = landed.into_iter().rev().collect();
        let note = sqlx::query(
            "INSERT INTO landed SELECT DISTINCT ON (1) * FROM unnest($1::uuid[], $2::uuid[], $3::text[])
             ON CONFLICT (key) DO UPDATE SET id = excluded.id, namespace = excluded.namespace",
        );
        note.bind(keys)
            .bind(ids)
            .bind(namespaces)
            .execute(&mut self.keys)
            .await?;
        Ok(())
    }

    /// Relations, feedback and history, which name atoms that came earlier.
    async fn add_attachments(
        &mut self,
        pieces: Vec<(usize, Piece)>,
    ) -> Result<Vec<(usize, String)>> {
        let keys_of = |piece: &Piece| match piece {
            Piece::Relation(it) | Piece::LooseRelation(it) => vec![it.from_atom_id, it.to_atom_id],
            Piece::Feedback(it) => vec![it.atom_id],
            Piece::Version(it) => vec![it.atom_id],
            Piece::Atom(_) => Vec::new(),
        };
        let wanted: Vec<Uuid> = pieces
            .iter()
            .flat_map(|(_, piece)| keys_of(piece))
            .collect();
        let found: Vec<Landed> = sqlx::query_as("SELECT * FROM landed WHERE key = ANY($1)")
            .bind(wanted)
            .fetch_all(&mut self.keys)
            .await?;
        let ids: HashMap<Uuid, Uuid> = found.iter().map(|it| (it.key, it.id)).collect();

        let (mut failures, mut relations, mut feedback, mut versions) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (place, piece) in pieces {
            let missing = keys_of(&piece)
                .into_iter()
                .find(|key| !ids.contains_key(key));
            match (piece, missing) {
                (Piece::LooseRelation(_), Some(_)) | (Piece::Atom(_), _) => {}
                (_, Some(key)) => failures.push((
                    place,
                    format!("it names the atom {key}, which was not imported"),
                )),
                (Piece::Relation(mut it) | Piece::LooseRelation(mut it), None) => {
                    (it.from_atom_id, it.to_atom_id) = (ids[&it.from_atom_id], ids[&it.to_atom_id]);
                    relations.push(it);
                }
                (Piece::Feedback(mut it), None) => {
                    it.atom_id = ids[&it.atom_id];
                    feedback.push(it);
                }
                (Piece::Version(mut it), None) => {
                    it.atom_id = ids[&it.atom_id];
                    versions.push(it);
                }
            }
        }
        let mut write = self
            .memory
            .write(
                self.grants,
                &found
                    .iter()
                    .map(|it| it.namespace.as_str())
                    .collect::<Vec<_>>(),
            )
            .await?;
        // In a dry run the atoms were rolled back, so there is nothing to attach these to.
        let (new_relations, new_feedback, new_versions): (i64, i64, i64) = match self.dry_run {
            true => (
                relations.len() as i64,
                feedback.len() as i64,
                versions.len() as i64,
            ),
            false => {
                sqlx::query_as(ATTACH)
                    .bind(json!(relations))
                    .bind(json!(feedback))
                    .bind(json!(versions))
                    .fetch_one(&mut *write.transaction)
                    .await?
            }
        };
        self.tally.relations += new_relations as u64;
        self.tally.feedback += new_feedback as u64;
        self.tally.versions += new_versions as u64;
        self.finish(write).await?;
        Ok(failures)
    }
}

/// Exported times have milliseconds, and stored ones microseconds.
const ATTACH: &str = "
    WITH relations AS (
        INSERT INTO atom_relations (id, from_atom_id, to_atom_id, relation_type, weight, metadata, created_at, updated_at)
        SELECT CASE WHEN EXISTS (SELECT FROM atom_relations WHERE id = given.id) THEN gen_random_uuid() ELSE id END,
            from_atom_id, to_atom_id, relation_type, weight, metadata, created_at, updated_at
        FROM jsonb_populate_recordset(NULL::atom_relations, $1) AS given WHERE from_atom_id <> to_atom_id
        ON CONFLICT DO NOTHING RETURNING 1
    ), feedback AS (
        INSERT INTO atom_feedback (atom_id, signal, reason, source, created_at)
        SELECT atom_id, signal, reason, source, created_at FROM jsonb_populate_recordset(NULL::atom_feedback, $2) AS given
        WHERE NOT EXISTS (
            SELECT FROM atom_feedback WHERE atom_id = given.atom_id AND signal = given.signal AND source = given.source
                AND reason IS NOT DISTINCT FROM given.reason AND date_trunc('milliseconds', created_at) = given.created_at
        ) ORDER BY created_at RETURNING 1
    ), versions AS (
        INSERT INTO atom_versions (atom_id, namespace, version, content, summary, status, expires_at, valid_until)
        SELECT atom_id, coalesce(namespace, (SELECT namespace FROM atoms WHERE id = atom_id)),
            version, content, summary, status, expires_at, valid_until
        FROM jsonb_populate_recordset(NULL::atom_versions, $3) AS given
        WHERE NOT EXISTS (
            SELECT FROM atom_versions WHERE atom_id = given.atom_id AND version = given.version
                AND date_trunc('milliseconds', valid_until) = given.valid_until
        ) ORDER BY valid_until, version RETURNING 1
    )
    SELECT (SELECT count(*) FROM relations), (SELECT count(*) FROM feedback), (SELECT count(*) FROM versions)";
