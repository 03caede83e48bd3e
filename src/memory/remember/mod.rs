//! Remembering free text. It may split, skip or supersede, but it never loses a fact.

mod apply;
mod classify;
mod decision;
mod report;
pub(super) mod slot;
mod smart;
mod split;

use uuid::Uuid;

use super::create::NewAtom;
use super::fields::{Content, Namespace, Object, Tags, Unit};
use super::store::Draft;
use super::{Memory, Result};
use crate::auth::Grants;
use decision::Intent;
pub use report::{Action, Outcome, Path, Remembered, Report, Step};
pub(super) use smart::Smart;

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

    fn draft(&self, text: String) -> Draft {
        let (kind, importance) = classify::classify(&text);
        let mut new = NewAtom::new(Content::stored(text), self.namespace.clone());
        (new.kind, new.importance) = (kind, Unit::stored(importance));
        (new.tags, new.source) = (self.tags.clone(), self.source.clone());
        Draft::new(new)
    }
}

impl Memory {
    pub async fn remember(&self, grants: &Grants, request: Remember) -> Result<Remembered> {
        grants.check_write(&request.namespace)?;
        let memory_slot = slot::all_of(&request.text, &request.tags)
            .into_iter()
            .next();
        // A slot holds one value, so its text stays in one piece.
        let pieces = if memory_slot.is_some() {
            vec![request.text.to_string()]
        } else {
            split::pieces(&request.text)
        };
        let consulted = self
            .consult(grants, &request, pieces.len(), memory_slot.is_some())
            .await;
        let (path, (mut drafts, intents)): (Path, (Vec<Draft>, Vec<Intent>)) = match consulted.plan
        {
            Some((path, plan)) => (path, plan.into_iter().unzip()),
            None => {
                let intent = if pieces.len() == 1 {
                    Intent::Whole
                } else {
                    Intent::Piece
                };
                (
                    Path::Deterministic,
                    pieces
                        .into_iter()
                        .map(|piece| (request.draft(piece), intent))
                        .unzip(),
                )
            }
        };
        let piece_of = (drafts.len() > 1).then(Uuid::new_v4);
        drafts
            .iter_mut()
            .for_each(|draft| draft.piece_of = piece_of);
        if request.store {
            self.embed_drafts(&mut drafts).await?;
        }

        let mut write = self.write(grants, &[&request.namespace]).await?;
        // A long backlog commits page by page, so that other writers get their turn.
        while write.derive_missing_keys(&request.namespace).await? {
            write.commit().await?;
            write = self.write(grants, &[&request.namespace]).await?;
        }
        let (mut results, mut plan) = (Vec::new(), Vec::new());
        for (draft, intent) in drafts.iter_mut().zip(intents) {
            let outcome = write.carry_out(draft, intent).await?;
            plan.push(Step::of(&draft.new, &outcome));
            results.push(outcome);
        }
        // A plan is the real write, rolled back.
        let report = if request.store {
            write.commit().await?;
            Report::Done {
                model_called: consulted.called,
                results,
            }
        } else {
            Report::Planned { plan }
        };
        Ok(Remembered {
            stored: request.store,
            path,
            report,
            memory_slot,
        })
    }
}
