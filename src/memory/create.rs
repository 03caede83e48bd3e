//! Creating atoms, one or many, and what happens when the text is already stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::atom::{Atom, Kind, Status};
use super::fields::{Content, Namespace, Object, Summary, Tags, Unit};
use super::store::{Draft, Operation, Saving, Write};
use super::{Error, Memory, Result};
use crate::auth::Grants;
use crate::time::Time;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dedupe {
    #[default]
    Merge,
    Replace,
    Error,
    // Adds only what the stored atom lacks, so that doing it again changes nothing.
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    Complete,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewAtom {
    /// One self-contained statement.
    pub content: Content,
    #[serde(default)]
    pub namespace: Namespace,
    /// A short form, shown when the content does not fit a budget.
    #[serde(default)]
    pub summary: Summary,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default = "Unit::half")]
    pub importance: Unit,
    #[serde(default = "Unit::one")]
    pub confidence: Unit,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub metadata: Object,
    /// Where it came from. Atoms written in a row with the same source lend each other context.
    #[serde(default)]
    pub source: Object,
    /// When to stop recalling it.
    pub expires_at: Option<Time>,
    /// If the namespace holds this text already: merge the fields, replace them, or fail.
    #[serde(default)]
    pub dedupe: Dedupe,
}

impl NewAtom {
    pub fn new(content: Content, namespace: Namespace) -> Self {
        Self {
            content,
            namespace,
            summary: Summary::default(),
            kind: Kind::default(),
            importance: Unit::half(),
            confidence: Unit::one(),
            tags: Tags::default(),
            metadata: Object::default(),
            source: Object::default(),
            expires_at: None,
            dedupe: Dedupe::default(),
        }
    }

    /// Adds what this knows to a stored atom with the same text, and takes nothing from it.
    pub(super) fn merge_into(&self, atom: &mut Atom) {
        atom.importance = atom.importance.max(*self.importance);
        atom.confidence = atom.confidence.max(*self.confidence);
        atom.add_tags(&self.tags);
        atom.metadata.extend((*self.metadata).clone());
        atom.source.extend((*self.source).clone());
        atom.summary = (*self.summary).clone().or(atom.summary.take());
        atom.expires_at = self.expires_at.or(atom.expires_at);
    }

    /// Returns whether anything was added.
    fn complete(&self, atom: &mut Atom) -> bool {
        let outline = |it: &Atom| {
            (
                it.importance,
                it.confidence,
                it.tags.len(),
                it.metadata.len(),
                it.summary.is_some(),
            )
        };
        let before = outline(atom);
        atom.importance = atom.importance.max(*self.importance);
        atom.confidence = atom.confidence.max(*self.confidence);
        atom.add_tags(&self.tags);
        self.metadata
            .iter()
            .for_each(|(key, value)| _ = atom.metadata.entry(key).or_insert_with(|| value.clone()));
        atom.summary = atom.summary.take().or((*self.summary).clone());
        outline(atom) != before
    }

    fn overwrite(&self, atom: &mut Atom) {
        (atom.kind, atom.status) = (self.kind, Status::Active);
        (atom.importance, atom.confidence) = (*self.importance, *self.confidence);
        atom.tags.clone_from(&self.tags);
        atom.metadata.clone_from(&self.metadata);
        atom.source.clone_from(&self.source);
        atom.summary.clone_from(&self.summary);
        atom.expires_at = self.expires_at;
    }
}

pub struct Stored {
    /// False if the text was there already.
    pub created: bool,
    pub atom: Atom,
}

impl Memory {
    pub async fn create(&self, grants: &Grants, new: NewAtom) -> Result<Stored> {
        let mut results = self.create_many(grants, vec![new], true).await?;
        results.pop().expect("one result for each item")
    }

    /// One result for each item, in order. With `atomic`, any failure fails and undoes the whole.
    pub async fn create_many(
        &self,
        grants: &Grants,
        items: Vec<NewAtom>,
        atomic: bool,
    ) -> Result<Vec<Result<Stored>>> {
        grants.check_may_write()?;
        items
            .iter()
            .try_for_each(|item| grants.check_write(&item.namespace))?;
        let mut drafts: Vec<Draft> = items.into_iter().map(Draft::new).collect();
        self.embed_drafts(&mut drafts).await?;
        let namespaces: Vec<&str> = drafts
            .iter()
            .map(|draft| draft.new.namespace.as_str())
            .collect();
        // Before the lock, which other writers wait for.
        drafts.iter().for_each(|draft| _ = draft.derived());
        let mut write = self.write(grants, &namespaces).await?;
        let mut results = write.create_all(&drafts).await?;
        if let Some(failed) = results.iter().position(Result::is_err).filter(|_| atomic) {
            return results.swap_remove(failed).map(|_| Vec::new());
        }
        write.commit().await?;
        Ok(results)
    }

    /// The same for items of which some could not be read, and fail with why.
    pub async fn create_each(
        &self,
        grants: &Grants,
        items: Vec<std::result::Result<NewAtom, String>>,
        atomic: bool,
    ) -> Result<Vec<Result<Stored>>> {
        let (mut valid, mut faults) = (Vec::new(), Vec::new());
        for (index, item) in items.into_iter().enumerate() {
            match item {
                Err(fault) if atomic => {
                    return Err(Error::Invalid(format!("Item {index}: {fault}")));
                }
                item => faults.push(item.map(|new| valid.push(new)).err()),
            }
        }
        let mut stored = self.create_many(grants, valid, atomic).await?.into_iter();
        let results = faults
            .into_iter()
            .filter_map(|fault| fault.map(Error::Invalid).map(Err).or_else(|| stored.next()));
        Ok(results.collect())
    }
}

impl Write<'_> {
    /// Inserts runs of new texts together, and takes each draft that may have a twin alone.
    pub(super) async fn create_all(&mut self, drafts: &[Draft]) -> Result<Vec<Result<Stored>>> {
        let mut taken = self.taken_hashes(drafts).await?;
        let (mut results, mut fresh) = (Vec::new(), Vec::new());
        let created = |atom| {
            Ok(Stored {
                created: true,
                atom,
            })
        };
        for draft in drafts {
            let [usual, other] = draft.keys();
            if !taken.contains(&other) && taken.insert(usual.clone()) {
                fresh.push((draft, usual.1));
                continue;
            }
            // Its twin may be among those waiting, and atoms must keep their order.
            results.extend(
                self.insert(&std::mem::take(&mut fresh))
                    .await?
                    .into_iter()
                    .map(created),
            );
            match self.create(draft).await {
                Err(error @ Error::Unavailable(_)) => return Err(error),
                result => results.push(result),
            }
        }
        results.extend(self.insert(&fresh).await?.into_iter().map(created));
        Ok(results)
    }

    pub(super) async fn create(&mut self, draft: &Draft) -> Result<Stored> {
        let holders = self
            .hash_holders(&draft.new.namespace, &draft.identity)
            .await?;
        let hash = draft.identity.free_hash(&holders);
        let Some(mut twin) = holders
            .into_iter()
            .find(|atom| draft.identity.is_text_of(atom))
        else {
            let atom = self
                .insert(&[(draft, hash)])
                .await?
                .pop()
                .expect("one atom for each draft");
            return Ok(Stored {
                created: true,
                atom,
            });
        };
        match draft.new.dedupe {
            Dedupe::Merge => draft.new.merge_into(&mut twin),
            Dedupe::Replace => draft.new.overwrite(&mut twin),
            Dedupe::Complete if !draft.new.complete(&mut twin) => {
                return Ok(Stored {
                    created: false,
                    atom: twin,
                });
            }
            Dedupe::Complete => {}
            Dedupe::Error => {
                return Err(Error::Invalid(format!(
                    "Duplicate atom: {} holds this text",
                    twin.id
                )));
            }
        }
        self.record(
            Operation::Deduplicate,
            twin.id,
            json!({"mode": draft.new.dedupe, "namespace": twin.namespace}),
        );
        let atom = self.save(&twin, Saving::default()).await?;
        Ok(Stored {
            created: false,
            atom,
        })
    }

    /// Like `create`, but the atom is current afterwards, whatever it was before.
    pub(super) async fn create_current(&mut self, draft: &Draft) -> Result<Stored> {
        let mut stored = self.create(draft).await?;
        if !stored.created {
            stored.atom.revive();
            stored.atom = self
                .save(
                    &stored.atom,
                    Saving {
                        restated: true,
                        ..Saving::default()
                    },
                )
                .await?;
        }
        Ok(stored)
    }
}
