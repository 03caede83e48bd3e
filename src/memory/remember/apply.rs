//! Carries out each part of a remembered text, under its namespace's lock.

use serde_json::json;
use uuid::Uuid;

use super::decision::{Intent, Target, Verb};
use super::{Action, Outcome, slot};
use crate::memory::Result;
use crate::memory::atom::{Atom, Status, with_atom_columns};
use crate::memory::create::NewAtom;
use crate::memory::fields::Object;
use crate::memory::store::{self, Draft, Operation, Saving, Write, wording_hash};
use crate::text::normalize::case_is_incidental;
use crate::text::size::prefix;
use crate::time::Time;

impl Write<'_> {
    pub(super) async fn carry_out(&mut self, draft: &mut Draft, intent: Intent) -> Result<Outcome> {
        match intent {
            Intent::Whole => self.store_whole(draft).await,
            Intent::Piece => self.store_piece(draft).await,
            Intent::Act(verb, target) => self.act_on(draft, verb, target).await,
        }
    }

    /// Only a text that stands by itself may be skipped, or take over a slot.
    async fn store_whole(&mut self, draft: &mut Draft) -> Result<Outcome> {
        let slots = slot::all_of(&draft.new.content, &draft.new.tags);
        let same = self.same_wording(draft).await?;
        let mut rivals = self.slot_holders(&draft.new.namespace, &slots).await?;
        rivals.retain(|rival| {
            same.as_ref().is_none_or(|same| same.id != rival.id)
                && !draft.identity.is_text_of(rival)
        });
        if let Some(same) = same
            .as_ref()
            .filter(|same| rivals.is_empty() && adds_nothing(&draft.new, same))
        {
            return self.skip(same).await;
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
        let mut outcome = self.store_beside(draft, same).await?;
        for mut rival in rivals.into_iter().rev() {
            outcome.action = superseding(&rival, Some("same_memory_slot"));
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
                self.supersede(rival, outcome.atom_id, true).await?;
            }
        }
        Ok(outcome)
    }

    async fn store_piece(&mut self, draft: &Draft) -> Result<Outcome> {
        let same = self.same_wording(draft).await?;
        self.store_beside(draft, same).await
    }

    /// Makes the text current: in `same` if that already says it, and otherwise as a new atom.
    async fn store_beside(&mut self, draft: &Draft, same: Option<Atom>) -> Result<Outcome> {
        let (atom_id, created) = match same {
            Some(mut same) => {
                draft.new.merge_into(&mut same);
                same.revive();
                self.record(
                    Operation::Deduplicate,
                    same.id,
                    json!({"mode": "merge", "namespace": same.namespace}),
                );
                (
                    self.save(
                        &same,
                        Saving {
                            restated: true,
                            ..Saving::default()
                        },
                    )
                    .await?
                    .id,
                    false,
                )
            }
            None => self
                .create_current(draft)
                .await
                .map(|stored| (stored.atom.id, stored.created))?,
        };
        Ok(Outcome {
            action: if created {
                Action::Create { created }
            } else {
                Action::Deduplicate { created }
            },
            atom_id,
        })
    }

    async fn skip(&mut self, same: &Atom) -> Result<Outcome> {
        let restate = sqlx::query("UPDATE atoms SET stated_at = clock_timestamp() WHERE id = $1");
        restate
            .bind(same.id)
            .execute(&mut *self.transaction)
            .await?;
        Ok(Outcome {
            action: Action::Skip {
                content: same.content.clone(),
            },
            atom_id: same.id,
        })
    }

    /// Does what the model decided, unless its target has changed since the model saw it.
    async fn act_on(&mut self, draft: &mut Draft, verb: Verb, target: Target) -> Result<Outcome> {
        let found = store::fetch(&mut *self.transaction, &[target.id])
            .await?
            .pop();
        let is_as_seen = |atom: &Atom| {
            atom.updated_at == target.updated_at
                && atom.is_current()
                && atom.namespace == *draft.new.namespace
        };
        let Some(mut atom) = found.filter(is_as_seen) else {
            return self.store_piece(draft).await;
        };
        let (status, action) = match verb {
            Verb::Create => return self.store_piece(draft).await,
            Verb::Skip if adds_nothing(&draft.new, &atom) => return self.skip(&atom).await,
            Verb::Skip => return self.store_beside(draft, Some(atom)).await,
            Verb::Supersede => {
                draft.new.tags = draft.new.tags.with(&atom.tags);
                let mut outcome = self.store_piece(draft).await?;
                if outcome.atom_id != atom.id {
                    outcome.action = superseding(&atom, None);
                    self.supersede(atom, outcome.atom_id, true).await?;
                }
                return Ok(outcome);
            }
            Verb::Resolve => (
                Status::Resolved,
                Action::Resolve {
                    status: Status::Resolved,
                },
            ),
            Verb::Deprecate => (
                Status::Deprecated,
                Action::Deprecate {
                    status: Status::Deprecated,
                },
            ),
        };
        let reason = prefix(&draft.new.content, 500);
        let note = json!({"state": status, "reason": reason, "changed_at": Time::now(), "managed_by": "memory_remember"});
        atom.metadata.insert("lifecycle".to_owned(), note);
        atom.status = status;
        self.record(
            Operation::Update,
            atom.id,
            json!({"fields": ["status", "metadata"]}),
        );
        self.save(&atom, Saving::default()).await?;
        Ok(Outcome {
            action,
            atom_id: atom.id,
        })
    }

    async fn same_wording(&mut self, draft: &Draft) -> Result<Option<Atom>> {
        let text = draft.new.content.as_str();
        let alike = sqlx::query_as(with_atom_columns!(
            "SELECT",
            "FROM atoms WHERE namespace = $1 AND wording_hash = $2 ORDER BY content = $3 DESC, status = 'active' DESC"
        ));
        let alike: Vec<Atom> = alike
            .bind(draft.new.namespace.as_str())
            .bind(wording_hash(text))
            .bind(text)
            .fetch_all(&mut *self.transaction)
            .await?;
        Ok(alike
            .into_iter()
            .find(|atom| case_is_incidental(&atom.content, text)))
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
    /// Returns whether more may be left.
    pub(super) async fn derive_missing_keys(&mut self, namespace: &str) -> Result<bool> {
        const PAGE: usize = 1000;
        let missing = sqlx::query_as(
            "SELECT id, content, tags FROM atoms WHERE namespace = $1 AND wording_hash IS NULL LIMIT $2",
        );
        let atoms: Vec<(Uuid, String, Vec<String>)> = missing
            .bind(namespace)
            .bind(PAGE as i64)
            .fetch_all(&mut *self.transaction)
            .await?;
        if atoms.is_empty() {
            return Ok(false);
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
        Ok(atoms.len() == PAGE)
    }
}

fn superseding(old: &Atom, reason: Option<&'static str>) -> Action {
    Action::Supersede {
        replaced: old.id,
        replaced_content: prefix(&old.content, 500).to_owned(),
        reason,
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
