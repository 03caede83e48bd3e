//! Changing one stored atom: its text, or whether it is recalled.

use std::convert::identity;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::atom::{Atom, Kind, Status};
use super::create::NewAtom;
use super::fields::{Content, Namespace, Object, Summary, Tags, Unit, given};
use super::relations::Relation;
use super::store::{Draft, Identity, Operation, Saving, Write};
use super::vectors::Embedding;
use super::{Error, Memory, Result};
use crate::auth::Grants;
use crate::count::Count;
use crate::time::Time;

/// Each field that is given replaces the stored one whole.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    /// Fail if the atom has changed since this version.
    pub expected_version: Option<Count<1, { i32::MAX as usize }, 1>>,
    pub content: Option<Content>,
    /// Moves the atom.
    pub namespace: Option<Namespace>,
    /// Empty text clears it.
    #[serde(default, deserialize_with = "given")]
    pub summary: Option<Summary>,
    pub kind: Option<Kind>,
    pub status: Option<Status>,
    pub importance: Option<Unit>,
    pub confidence: Option<Unit>,
    pub tags: Option<Tags>,
    pub metadata: Option<Object>,
    pub source: Option<Object>,
    /// Empty text clears it.
    #[serde(default, deserialize_with = "given")]
    pub expires_at: Option<Option<Time>>,
}

impl Patch {
    /// Returns the names of the fields that it set.
    fn apply(self, atom: &mut Atom) -> Vec<&'static str> {
        let mut fields = Vec::new();
        macro_rules! set {
            ($($field:ident: $value:expr),*) => {$(
                if let Some(value) = self.$field.map($value) {
                    atom.$field = value;
                    fields.push(stringify!($field));
                }
            )*};
        }
        set!(
            content: Content::into_inner, namespace: Namespace::into_inner, summary: Summary::into_inner,
            kind: identity, status: identity, importance: Unit::into_inner, confidence: Unit::into_inner,
            tags: Tags::into_inner, metadata: Object::into_inner, source: Object::into_inner, expires_at: identity
        );
        fields
    }
}

pub struct Succession {
    pub old: Atom,
    pub new: Atom,
    pub relation: Relation,
}

impl Memory {
    /// The earlier text, summary and status stay in the atom's history.
    pub async fn update(&self, grants: &Grants, id: Uuid, patch: Patch) -> Result<Atom> {
        let embedding = self
            .embed_for_edit(grants, id, patch.content.as_ref())
            .await?;
        let destination = patch.namespace.as_ref().map(|name| name.as_str());
        let (mut write, mut atom) = self.write_atom(grants, id, destination.as_slice()).await?;
        if let Some(expected) = patch
            .expected_version
            .map(Count::get)
            .filter(|it| *it != atom.version as usize)
        {
            return Err(Error::Invalid(format!(
                "Version conflict: expected {expected}, current {}",
                atom.version
            )));
        }
        let needs_hash = patch.content.is_some() || patch.namespace.is_some();
        let fields = patch.apply(&mut atom);
        if needs_hash {
            write.rehash(&mut atom).await?;
        }
        write.record(Operation::Update, id, json!({"fields": fields}));
        let atom = write
            .save(
                &atom,
                Saving {
                    embedding: embedding.as_ref(),
                    restated: false,
                },
            )
            .await?;
        write.commit().await?;
        Ok(atom)
    }

    /// A vector for an atom's new text. Nothing is sent out for a caller who may not change it.
    pub(super) async fn embed_for_edit(
        &self,
        grants: &Grants,
        id: Uuid,
        text: Option<&Content>,
    ) -> Result<Option<Embedding>> {
        grants.check_may_write()?;
        let atom = self.get(grants, id).await?;
        let changed = text
            .map(|text| text.as_str())
            .filter(|text| *text != atom.content);
        Ok(self
            .vectors
            .of_documents(changed.as_slice())
            .await
            .pop()
            .flatten())
    }

    /// Corrects the text in place, and drops the summary of the old text.
    pub async fn correct(&self, grants: &Grants, id: Uuid, text: Content) -> Result<Atom> {
        self.update(
            grants,
            id,
            Patch {
                content: Some(text),
                summary: Some(Summary::default()),
                ..Patch::default()
            },
        )
        .await
    }

    /// Stores `new` as the successor of an atom, which is retired if asked.
    pub async fn supersede(
        &self,
        grants: &Grants,
        id: Uuid,
        new: NewAtom,
        retire: bool,
    ) -> Result<Succession> {
        grants.check_write(&new.namespace)?;
        self.get(grants, id).await?;
        let mut drafts = [Draft::new(new)];
        self.embed_drafts(&mut drafts).await?;
        let (mut write, old) = self
            .write_atom(grants, id, &[&drafts[0].new.namespace])
            .await?;
        let new = write.create_current(&drafts[0]).await?.atom;
        if new.id == id {
            return Err(Error::Invalid(
                "The replacement is the same atom as the old one".to_owned(),
            ));
        }
        let (old, relation) = write.supersede(old, new.id, retire).await?;
        write.commit().await?;
        Ok(Succession { old, new, relation })
    }

    /// Stores `text` as the successor of an active atom, which keeps its place in history.
    pub async fn replace(&self, grants: &Grants, id: Uuid, text: Content) -> Result<Atom> {
        grants.check_may_write()?;
        let namespace = Namespace::stored(self.get(grants, id).await?.namespace);
        let mut drafts = [Draft::new(NewAtom::new(text, namespace))];
        self.embed_drafts(&mut drafts).await?;
        let [mut draft] = drafts;
        let (mut write, old) = self.write_atom(grants, id, &[]).await?;
        if old.status != Status::Active {
            return Err(Error::Invalid(format!(
                "Only an active memory can be replaced, and {id} is {}",
                old.status
            )));
        }
        if draft.identity.is_text_of(&old) {
            return Err(Error::Invalid(
                "The replacement text is unchanged".to_owned(),
            ));
        }
        draft.new.inherit(&old);
        draft.new.expires_at = old.expires_at.filter(|_| !old.has_expired());
        draft.new.source = Object::stored(old.source.clone());
        let new = write.create_current(&draft).await?.atom;
        write.supersede(old, new.id, true).await?;
        write.commit().await?;
        Ok(new)
    }

    pub async fn forget(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        self.change_status(grants, id, Operation::Archive, |_| Ok(Status::Archived))
            .await
    }

    /// Marks it deleted. It can still be restored.
    pub async fn delete(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        self.change_status(grants, id, Operation::Delete, |_| Ok(Status::Deleted))
            .await
    }

    pub async fn restore(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        self.change_status(grants, id, Operation::Restore, |_| Ok(Status::Active))
            .await
    }

    /// Restores only an atom that was archived or deleted.
    pub async fn restore_forgotten(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        let restore = |status| match status {
            Status::Archived | Status::Deleted => Ok(Status::Active),
            status => Err(Error::Invalid(format!(
                "Only a forgotten memory can be restored, and {id} is {status}; remember its text to make it current again"
            ))),
        };
        self.change_status(grants, id, Operation::Restore, restore)
            .await
    }

    async fn change_status(
        &self,
        grants: &Grants,
        id: Uuid,
        operation: Operation,
        change: impl FnOnce(Status) -> Result<Status>,
    ) -> Result<Atom> {
        let (mut write, mut atom) = self.write_atom(grants, id, &[]).await?;
        match change(atom.status)? {
            Status::Active => atom.revive(),
            status => atom.status = status,
        }
        write.record(operation, id, json!({}));
        let atom = write.save(&atom, Saving::default()).await?;
        write.commit().await?;
        Ok(atom)
    }

    /// Erases the atom with its history, relations and feedback. `confirmation` must be its id.
    pub async fn erase(&self, grants: &Grants, id: Uuid, confirmation: Option<&str>) -> Result<()> {
        let (mut write, _) = self.write_atom(grants, id, &[]).await?;
        if confirmation.and_then(|text| text.parse().ok()) != Some(id) {
            return Err(Error::Invalid(
                "A hard delete needs a confirmation equal to the atom's id".to_owned(),
            ));
        }
        sqlx::query("DELETE FROM atoms WHERE id = $1")
            .bind(id)
            .execute(&mut *write.transaction)
            .await?;
        write.record(Operation::HardDelete, None, json!({"id": id}));
        write.commit().await
    }
}

impl NewAtom {
    /// Takes over the standing of the atom that this one succeeds.
    pub(super) fn inherit(&mut self, old: &Atom) {
        let mut metadata = old.metadata.clone();
        metadata.extend((*self.metadata).clone());
        (self.namespace, self.kind) = (Namespace::stored(old.namespace.clone()), old.kind);
        (self.importance, self.confidence) =
            (Unit::stored(old.importance), Unit::stored(old.confidence));
        (self.tags, self.metadata) = (self.tags.with(&old.tags), Object::stored(metadata));
    }
}

impl Write<'_> {
    /// Brings an atom's hash in line with its new text or namespace, unless another holds that text.
    pub(super) async fn rehash(&mut self, atom: &mut Atom) -> Result<()> {
        let identity = Identity::of(&atom.content);
        let mut holders = self.hash_holders(&atom.namespace, &identity).await?;
        holders.retain(|holder| holder.id != atom.id);
        if let Some(twin) = holders.iter().find(|holder| identity.is_text_of(holder)) {
            return Err(Error::Invalid(format!(
                "Another atom already holds this text: {} ({})",
                twin.id, twin.status
            )));
        }
        atom.content_hash = identity.free_hash(&holders);
        atom.normalized_content = identity.normalized;
        Ok(())
    }
}
