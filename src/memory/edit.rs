//! Changing one stored atom: its text, or whether it is recalled.

use serde_json::json;
use uuid::Uuid;

use super::atom::{Atom, Status};
use super::create::NewAtom;
use super::fields::{Content, Namespace, Object, Tags, Unit};
use super::store::{Draft, Identity, Operation, Saving, Write};
use super::{Error, Memory, Result};
use crate::auth::Grants;

impl Memory {
    /// Corrects the text in place. The earlier text stays in the atom's history.
    pub async fn correct(&self, grants: &Grants, id: Uuid, text: Content) -> Result<Atom> {
        grants.check_may_write()?;
        self.get(grants, id).await?;
        let embedding = self.vectors.of_documents(&[&text]).await.pop().flatten();
        let (mut write, mut atom) = self.write_atom(grants, id, &[]).await?;
        (atom.content, atom.summary) = (text.into_inner(), None);
        write.rehash(&mut atom).await?;
        write.record(
            Operation::Update,
            id,
            json!({"fields": ["content", "summary"]}),
        );
        let saving = Saving {
            embedding: embedding.as_ref(),
            restated: true,
        };
        let atom = write.save(&atom, saving).await?;
        write.commit().await?;
        Ok(atom)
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
        let (mut write, mut atom) = self.write_atom(grants, id, &[]).await?;
        atom.status = Status::Archived;
        write.record(Operation::Archive, id, json!({}));
        let atom = write.save(&atom, Saving::default()).await?;
        write.commit().await?;
        Ok(atom)
    }

    /// Brings back an atom that was archived or deleted.
    pub async fn restore_forgotten(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        let (mut write, mut atom) = self.write_atom(grants, id, &[]).await?;
        if !matches!(atom.status, Status::Archived | Status::Deleted) {
            return Err(Error::Invalid(format!(
                "Only a forgotten memory can be restored, and {id} is {}",
                atom.status
            )));
        }
        atom.revive();
        write.record(Operation::Restore, id, json!({}));
        let atom = write.save(&atom, Saving::default()).await?;
        write.commit().await?;
        Ok(atom)
    }
}

impl NewAtom {
    /// Takes over the standing of the atom that this one succeeds.
    pub(super) fn inherit(&mut self, old: &Atom) {
        let mut heir = old.clone();
        heir.add_tags(&self.tags);
        heir.metadata.extend((*self.metadata).clone());
        self.namespace = Namespace::stored(heir.namespace);
        self.kind = heir.kind;
        self.importance = Unit::stored(heir.importance);
        self.confidence = Unit::stored(heir.confidence);
        self.tags = Tags::stored(heir.tags);
        self.metadata = Object::stored(heir.metadata);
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
