//! Questions for the user. An answer counts only for the very question that was asked.

use serde::Serialize;
use serde_json::json;

use super::Run;
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::digest;
use crate::change::rulings::Ruling;

const PAUSE: &str = "pause";

/// The user's answer to a question.
#[derive(Debug, Clone)]
pub struct Choice {
    pub option: String,
    pub fingerprint: String,
    pub ruling: Ruling,
}

pub struct Question {
    next: Next,
    fingerprint: String,
    /// Names and meanings. The first is recommended.
    options: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
pub struct Offer {
    pub option: &'static str,
    pub meaning: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Offer {
    pub fn pause() -> Self {
        Self {
            option: PAUSE,
            meaning: "Leave the change as it is".to_owned(),
            command: None,
        }
    }
}

impl Question {
    /// An answer lapses when `about` changes.
    pub fn new(reason: Reason, message: impl Into<String>, about: impl Serialize) -> Self {
        Self {
            next: Next::new(Action::AskUser, reason, message),
            fingerprint: digest(&(reason, about))[..16].to_owned(),
            options: Vec::new(),
        }
    }

    pub fn option(mut self, name: &'static str, meaning: &str) -> Self {
        self.options.push((name, meaning.to_owned()));
        self
    }

    pub fn with(self, name: &str, detail: impl Serialize) -> Self {
        Self {
            next: self.next.with(name, detail),
            ..self
        }
    }
}

impl Run<'_> {
    pub(super) fn check_choice(&self) -> anyhow::Result<()> {
        let is_stale = self
            .request
            .choice
            .as_ref()
            .is_some_and(|it| self.state.asked.as_ref() != Some(&it.fingerprint));
        anyhow::ensure!(
            !is_stale,
            "that decision's fingerprint is stale; advance without it to get the present question"
        );
        Ok(())
    }

    /// The user's choice if this call carries one for the question. Otherwise it stops to ask.
    pub fn ask(
        &mut self,
        Question {
            next,
            fingerprint,
            options,
        }: Question,
    ) -> Step<Choice> {
        if let Some(choice) = self.request.choice.take() {
            let names = Vec::from_iter(options.iter().map(|it| it.0).chain([PAUSE]));
            if choice.fingerprint != fingerprint {
                return Err(anyhow::anyhow!("that decision's fingerprint is stale; advance without it to get the present question").into());
            } else if !names.contains(&choice.option.as_str()) {
                return Err(
                    anyhow::anyhow!("the decision must be one of {}", names.join(", ")).into(),
                );
            }
            self.audit(
                "decided",
                json!({"question": next.reason, "option": choice.option, "ruling": choice.ruling}),
            )?;
            if choice.option == PAUSE {
                return Err(Next::wait(
                    Reason::Paused,
                    "the user",
                    "the change is paused until they decide",
                )
                .into());
            }
            self.state.asked = None;
            return Ok(choice);
        }
        let resume = self.command(self.request.through);
        let offer = |(option, meaning)| Offer {
            option,
            meaning,
            command: Some(format!(
                "{resume} --decision {option} --decision-fingerprint {fingerprint} --reason REASON --decision-ref REF"
            )),
        };
        let offers = Vec::from_iter(options.into_iter().map(offer).chain([Offer::pause()]));
        self.state.asked = Some(fingerprint.clone());
        Err(next
            .with("recommendation", offers[0].option)
            .with("options", offers)
            .with("decisionFingerprint", fingerprint)
            .into())
    }
}
