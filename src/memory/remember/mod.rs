//! Remembering free text. It may split, skip or supersede, but it never loses a fact.

mod classify;
pub(super) mod slot;
mod split;

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::atom::{Atom, Kind, with_atom_columns};
use super::create::NewAtom;
use super::fields::{Content, Namespace, Object, Tags, Time, Unit};
use super::store::{Draft, Operation, Saving, Write, wording_hash};
use super::{Memory, Result};
use crate::auth::Grants;

pub struct Remember {
    pub text: Content,
    pub namespace: Namespace,
    pub tags: Tags,
    pub source: Object,
    /// False only reports what would happen.
    pub store: bool,
}

impl Remember {
    pub fn new(text: Content, namespace: Namespace) -> Self {
        Self {
            text,
            namespace,
            tags: Tags::default(),
            source: Object::default(),
            store: true,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Deterministic,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub stored: bool,
    pub path: Path,
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_slot: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Report {
    Done {
        model_called: bool,
        results: Vec<Outcome>,
    },
    Planned {
        plan: Vec<Step>,
    },
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub action: Action,
    #[serde(rename = "atomID")]
    pub atom_id: Uuid,
}

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    Create {
        created: bool,
    },
    Deduplicate {
        created: bool,
    },
    Skip {
        content: String,
    },
    Supersede {
        #[serde(rename = "replacedAtomID")]
        replaced: Uuid,
        reason: &'static str,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    content: String,
    kind: Kind,
    importance: f64,
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_atom_id: Option<Uuid>,
}

impl Memory {
    pub async fn remember(&self, grants: &Grants, request: Remember) -> Result<Remembered> {
        grants.check_write(&request.namespace)?;
        let mut drafts = drafts_of(&request);
        if request.store {
            self.embed_drafts(&mut drafts).await?;
        }
        let mut write = self.write(grants, &[&request.namespace]).await?;
        write.derive_missing_keys(&request.namespace).await?;
        let (mut results, mut plan) = (Vec::new(), Vec::new());
        let is_whole = drafts.len() == 1;
        for draft in &mut drafts {
            let outcome = write.remember(draft, is_whole).await?;
            plan.push(Step::of(&draft.new, &outcome));
            results.push(outcome);
        }
        // A plan is the real write, rolled back.
        let report = if request.store {
            write.commit().await?;
            Report::Done {
                model_called: false,
                results,
            }
        } else {
            Report::Planned { plan }
        };
        Ok(Remembered {
            stored: request.store,
            path: Path::Deterministic,
            report,
            memory_slot: slot::all_of(&request.text, &request.tags)
                .into_iter()
                .next(),
        })
    }
}

fn drafts_of(request: &Remember) -> Vec<Draft> {
    // A slot holds one value, so its text stays in one piece.
    let has_slot = !slot::all_of(&request.text, &request.tags).is_empty();
    let pieces = if has_slot {
        vec![request.text.to_string()]
    } else {
        split::pieces(&request.text)
    };
    let piece_of = (pieces.len() > 1).then(Uuid::new_v4);
    let drafts = pieces.into_iter().map(|piece| {
        let (kind, importance) = classify::classify(&piece);
        let mut new = NewAtom::new(Content::stored(piece), request.namespace.clone());
        (new.kind, new.importance) = (kind, Unit::stored(importance));
        (new.tags, new.source) = (request.tags.clone(), request.source.clone());
        Draft {
            piece_of,
            ..Draft::new(new)
        }
    });
    drafts.collect()
}

impl Step {
    fn of(new: &NewAtom, outcome: &Outcome) -> Self {
        let (action, target_atom_id) = match outcome.action {
            Action::Create { .. } | Action::Deduplicate { .. } => ("create", None),
            Action::Skip { .. } => ("skip", Some(outcome.atom_id)),
            Action::Supersede { replaced, .. } => ("supersede", Some(replaced)),
        };
        Self {
            content: new.content.to_string(),
            kind: new.kind,
            importance: *new.importance,
            action,
            target_atom_id,
        }
    }
}

impl Write<'_> {
    async fn remember(&mut self, draft: &mut Draft, may_skip: bool) -> Result<Outcome> {
        let slots = slot::all_of(&draft.new.content, &draft.new.tags);
        let same = self.same_wording(draft).await?;
        let mut rivals = self.slot_holders(&draft.new.namespace, &slots).await?;
        rivals.retain(|rival| {
            same.as_ref().is_none_or(|same| same.id != rival.id)
                && !draft.identity.is_text_of(rival)
        });
        if let Some(same) = same
            .as_ref()
            .filter(|same| may_skip && rivals.is_empty() && adds_nothing(&draft.new, same))
        {
            sqlx::query("UPDATE atoms SET stated_at = clock_timestamp() WHERE id = $1")
                .bind(same.id)
                .execute(&mut *self.transaction)
                .await?;
            return Ok(Outcome {
                action: Action::Skip {
                    content: same.content.clone(),
                },
                atom_id: same.id,
            });
        }

        if let Some(slot) = slots.first() {
            let note = json!({"slot": slot, "temporal": "current", "managed_by": "memory_remember", "updated_at": Time::now()});
            draft.new.metadata =
                Object::stored([("memory".to_owned(), note)].into_iter().collect());
        }
        if let Some(latest) = rivals.first() {
            let mut predecessor = latest.clone();
            predecessor.tags.retain(|tag| slot::of_tag(tag).is_none());
            draft.new.inherit(&predecessor);
        }
        let (atom_id, mut action) = match same {
            Some(mut same) => {
                draft.new.merge_into(&mut same);
                same.revive();
                self.record(
                    Operation::Deduplicate,
                    same.id,
                    json!({"mode": "merge", "namespace": same.namespace}),
                );
                self.save(
                    &same,
                    Saving {
                        restated: true,
                        ..Saving::default()
                    },
                )
                .await?;
                (same.id, Action::Deduplicate { created: false })
            }
            None => match self.create_current(draft).await? {
                stored if stored.created => (stored.atom.id, Action::Create { created: true }),
                stored => (stored.atom.id, Action::Deduplicate { created: false }),
            },
        };
        for mut rival in rivals.into_iter().rev() {
            action = Action::Supersede {
                replaced: rival.id,
                reason: "same_memory_slot",
            };
            let is_taken_over =
                |tag: &String| slot::of_tag(tag).is_some_and(|slot| slots.contains(&slot));
            // A text that is also the value of another slot gives up only this one.
            if rival
                .tags
                .iter()
                .any(|tag| slot::of_tag(tag).is_some() && !is_taken_over(tag))
            {
                rival.tags.retain(|tag| !is_taken_over(tag));
                self.record(Operation::Update, rival.id, json!({"fields": ["tags"]}));
                self.save(&rival, Saving::default()).await?;
            } else {
                self.supersede(rival, atom_id, true).await?;
            }
        }
        Ok(Outcome { action, atom_id })
    }

    async fn same_wording(&mut self, draft: &Draft) -> Result<Option<Atom>> {
        let same = sqlx::query_as(with_atom_columns!(
            "SELECT",
            "FROM atoms WHERE namespace = $1 AND wording_hash = $2 ORDER BY status = 'active' DESC, content = $3 DESC LIMIT 1"
        ));
        let same = same
            .bind(draft.new.namespace.as_str())
            .bind(wording_hash(&draft.new.content));
        Ok(same
            .bind(draft.new.content.as_str())
            .fetch_optional(&mut *self.transaction)
            .await?)
    }

    /// The active atoms in any of `slots`, newest first.
    async fn slot_holders(&mut self, namespace: &str, slots: &[String]) -> Result<Vec<Atom>> {
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        // Materialised, so that the planner cannot prefer to walk the whole namespace.
        let holders = sqlx::query_as(with_atom_columns!(
            "WITH holders AS MATERIALIZED (
                 SELECT id, namespace FROM atoms WHERE slots IS NOT NULL AND slots && $2 AND status = 'active'
             ) SELECT",
            "FROM holders JOIN atoms USING (id) WHERE holders.namespace = $1 ORDER BY coalesce(stated_at, created_at) DESC"
        ));
        Ok(holders
            .bind(namespace)
            .bind(slots)
            .fetch_all(&mut *self.transaction)
            .await?)
    }

    /// Derives the wording and slots of atoms that were edited, or written by another program.
    async fn derive_missing_keys(&mut self, namespace: &str) -> Result<()> {
        const PAGE: usize = 1000;
        loop {
            let atoms: Vec<(Uuid, String, Vec<String>)> =
                sqlx::query_as("SELECT id, content, tags FROM atoms WHERE namespace = $1 AND wording_hash IS NULL LIMIT $2")
                    .bind(namespace)
                    .bind(PAGE as i64)
                    .fetch_all(&mut *self.transaction)
                    .await?;
            if atoms.is_empty() {
                return Ok(());
            }
            let keys = atoms.iter().map(|(id, content, tags)| {
                (
                    *id,
                    wording_hash(content),
                    slot::all_of(content, tags).join(" "),
                )
            });
            let (ids, hashes, slots): (Vec<_>, Vec<_>, Vec<_>) = keys.collect();
            sqlx::query(
                "UPDATE atoms SET wording_hash = given.hash, slots = string_to_array(nullif(given.slots, ''), ' ')
                 FROM unnest($1::uuid[], $2::bytea[], $3::text[]) AS given (id, hash, slots) WHERE atoms.id = given.id",
            )
            .bind(ids)
            .bind(hashes)
            .bind(slots)
            .execute(&mut *self.transaction)
            .await?;
            if atoms.len() < PAGE {
                return Ok(());
            }
        }
    }
}

fn adds_nothing(new: &NewAtom, stored: &Atom) -> bool {
    stored.is_current()
        && new.tags.iter().all(|tag| stored.tags.contains(tag))
        && new
            .source
            .iter()
            .all(|(key, value)| stored.source.get(key) == Some(value))
}
