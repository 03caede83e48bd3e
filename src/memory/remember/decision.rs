//! Turns a model's answer into a plan that cannot lose a fact. Pure.
//!
//! The model may act only on the candidates that it was shown. Whatever it did not see, and any
//! sentence that its answer leaves out, is stored as it was given.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Remember, split};
use crate::memory::atom::Kind;
use crate::memory::fields::{Content, Unit};
use crate::memory::index::Entry;
use crate::memory::store::Draft;
use crate::text::lexicon::is_negation;
use crate::text::normalize::trim;
use crate::text::{sentences, span_in, terms};
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Skip,
    Supersede,
    Resolve,
    Deprecate,
}

/// A candidate, as the model saw it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Target {
    pub id: Uuid,
    pub updated_at: Time,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Intent {
    Whole,
    Piece,
    Act(Verb, Target),
}

pub(super) type Plan = Vec<(Draft, Intent)>;

#[derive(Debug, Deserialize)]
pub(super) struct Decision {
    atoms: Vec<Item>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    content: String,
    kind: Kind,
    importance: f64,
    action: Verb,
    target_atom_id: Option<String>,
}

/// The words that a faithful rewording keeps.
struct Gist {
    stems: Vec<String>,
    negations: usize,
}

impl Gist {
    fn of(text: &str) -> Self {
        let mut negations = 0;
        terms::tokenize(text, |token, _| {
            negations += usize::from(is_negation(token))
        });
        Self {
            stems: terms::content_stems(text),
            negations,
        }
    }

    fn has_figures_of(&self, other: &Self) -> bool {
        let mut figures = other
            .stems
            .iter()
            .filter(|stem| stem.contains(|it: char| it.is_ascii_digit()));
        figures.all(|figure| self.stems.contains(figure))
    }

    fn covers(&self, other: &Self) -> bool {
        let kept = other
            .stems
            .iter()
            .filter(|stem| self.stems.contains(stem))
            .count();
        2 * kept >= other.stems.len()
            && self.has_figures_of(other)
            && (other.negations == 0 || self.negations > 0)
    }
}

impl Decision {
    /// None if the answer is of no use. `seen` is the start of the request's text.
    pub fn plan(&self, request: &Remember, seen: &str, candidates: &[Arc<Entry>]) -> Option<Plan> {
        if !(1..=8).contains(&self.atoms.len()) {
            return None;
        }
        let is_single = sentences(seen).len() <= 1;
        let (mut plan, mut kept, mut is_settled) = (Plan::new(), String::new(), false);
        for item in &self.atoms {
            // These three store no text of their own, so one sentence stands for itself.
            let stores_nothing =
                matches!(item.action, Verb::Skip | Verb::Resolve | Verb::Deprecate);
            let speaks_for_all = stores_nothing && is_single && self.atoms.len() == 1;
            let text = if speaks_for_all || (stores_nothing && trim(&item.content).is_empty()) {
                seen
            } else {
                &item.content
            };
            let mut draft = request.draft(Content::new(text).ok()?.into_inner());
            (draft.new.kind, draft.new.importance) = (item.kind, Unit::new(item.importance).ok()?);
            if item.action == Verb::Create {
                kept.extend([text, "\n"]);
                plan.push((draft, Intent::Piece));
                continue;
            }
            let id: Uuid = item.target_atom_id.as_deref()?.parse().ok()?;
            let shown = candidates.iter().find(|candidate| candidate.id == id)?;
            let (said, stored) = (Gist::of(text), Gist::of(&shown.content));
            // A number or a negation makes a statement different, whatever the model thinks.
            let differs = item.action == Verb::Skip
                && (!stored.has_figures_of(&said) || said.negations != stored.negations);
            is_settled |= speaks_for_all;
            kept.extend([
                if item.action == Verb::Skip && !differs {
                    &shown.content
                } else {
                    &*item.content
                },
                "\n",
            ]);
            kept.push_str(if differs { text } else { "" });
            let act = Intent::Act(
                item.action,
                Target {
                    id,
                    updated_at: shown.updated_at,
                },
            );
            plan.push((draft, if differs { Intent::Piece } else { act }));
        }

        let (kept, mut left_out) = (Gist::of(&kept), Vec::<std::ops::Range<usize>>::new());
        for sentence in seen
            .lines()
            .flat_map(sentences)
            .filter(|it| !is_settled && !kept.covers(&Gist::of(it)))
        {
            let span = span_in(seen, sentence);
            match left_out
                .last_mut()
                .filter(|last| trim(&seen[last.end..span.start]).is_empty())
            {
                Some(last) => last.end = span.end,
                None => left_out.push(span),
            }
        }
        let unseen = Some(trim(&request.text[seen.len()..])).filter(|rest| !rest.is_empty());
        let rest = left_out
            .into_iter()
            .map(|span| seen[span].to_owned())
            .chain(unseen.into_iter().flat_map(split::pieces));
        plan.extend(rest.map(|text| (request.draft(text), Intent::Piece)));
        Some(plan)
    }
}
