//! The rules of `foundation.json` that a field's type cannot carry.

use std::fmt::Display;

use serde_json::Value;

use super::{FILE, Independence, MAIN_SESSION, Policy, ReviewAdapter, Tier};
use crate::change::faults::Faults;

impl Policy {
    pub fn read(text: &str, faults: &mut Faults) -> Self {
        let Some(mut value) = faults.parse(FILE, text) else {
            return Self::default();
        };
        // serde would take an array for a section's fields in order.
        value.as_object_mut().into_iter().for_each(|sections| {
            sections.retain(|name, section| {
                let is_misplaced = section.is_array() && name != "escalation";
                if is_misplaced {
                    faults.add(
                        FILE,
                        format!("$.{name}"),
                        "an array does not belong here",
                        "Use an object",
                    );
                }
                !is_misplaced
            })
        });
        let defined: Vec<String> = value
            .pointer("/review/reviewers")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|it| it.keys().cloned())
            .collect();
        let policy: Self = faults.typed(FILE, value);
        policy.check(faults);
        policy.check_review(&defined, faults);
        policy
    }

    fn check(&self, faults: &mut Faults) {
        if !(1.0..=1440.0).contains(&self.execution.lease_minutes) {
            faults.add(
                FILE,
                "$.execution.leaseMinutes",
                "this value is not valid",
                "It must be a number from 1 to 1440",
            );
        }
        if self
            .models
            .deep
            .fallback_tier
            .is_some_and(|it| it < Tier::Deep)
        {
            faults.add(
                FILE,
                "$.models.deep.fallbackTier",
                "deep work cannot fall back to a lower tier",
                "Use null",
            );
        }
        check_unique("$.escalation", &self.escalation, faults);
        check_unique("$.approval.roles", &self.approval.roles, faults);
        if let Some(command) = &self.sandbox.setup_command {
            check_no_secret("$.sandbox.setupCommand", command, faults);
        }
    }

    /// `defined` includes the reviewers that were left out for their own faults.
    fn check_review(&self, defined: &[String], faults: &mut Faults) {
        let review = &self.review;
        let is_defined =
            |name: &str| review.reviewers.contains_key(name) || defined.iter().any(|it| it == name);
        let undefined = "Name one of review.reviewers, or define it there";
        if !is_defined(&review.default_reviewer) {
            faults.add(
                FILE,
                "$.review.defaultReviewer",
                format!("no reviewer is called {}", review.default_reviewer),
                undefined,
            );
        }
        check_unique(
            "$.review.fallbackReviewers",
            &review.fallback_reviewers,
            faults,
        );
        for (index, name) in review.fallback_reviewers.iter().enumerate() {
            let path = format!("$.review.fallbackReviewers[{index}]");
            if *name == review.default_reviewer {
                faults.add(
                    FILE,
                    path,
                    format!("{name} is the default reviewer"),
                    "Remove it from the fallbacks",
                );
            } else if &**name == MAIN_SESSION && review.independence == Independence::Required {
                faults.add(
                    FILE,
                    path,
                    "main-session is a self-review",
                    "Remove it, or set review.independence to \"self\"",
                );
            } else if &**name != MAIN_SESSION && !is_defined(name) {
                faults.add(
                    FILE,
                    path,
                    format!("no reviewer is called {name}"),
                    undefined,
                );
            }
        }
        for (name, reviewer) in &review.reviewers {
            let path = |field: &str| format!("$.review.reviewers.{name}{field}");
            let family = match reviewer.adapter {
                ReviewAdapter::ClaudeCli => "anthropic",
                ReviewAdapter::CodexCli => "openai",
            };
            if name == MAIN_SESSION {
                faults.add(
                    FILE,
                    path(""),
                    "this name stands for the calling agent",
                    "Choose another",
                );
            }
            if &*reviewer.provider_family != family {
                faults.add(
                    FILE,
                    path(".providerFamily"),
                    format!("this does not match {}", reviewer.adapter),
                    format!("Use \"{family}\""),
                );
            }
            if !reviewer.ephemeral {
                faults.add(
                    FILE,
                    path(".ephemeral"),
                    "a reviewer may keep no session",
                    "Use true",
                );
            }
            if reviewer.model_id.starts_with('-') {
                faults.add(FILE, path(".modelId"), "this is an option", "Name a model");
            }
            check_no_secret(&path(".executable"), &reviewer.executable, faults);
        }
    }
}

fn check_unique<T: PartialEq + Display>(path: &str, items: &[T], faults: &mut Faults) {
    for (index, item) in items
        .iter()
        .enumerate()
        .filter(|(index, item)| items[..*index].contains(item))
    {
        faults.add(
            FILE,
            format!("{path}[{index}]"),
            format!("{item} is listed twice"),
            "Remove one",
        );
    }
}

fn check_no_secret(path: &str, text: &str, faults: &mut Faults) {
    let shape = regex::regex!(
        r#"(?i-u)(token|secret|password|api_?key)=["']?[a-z0-9]|\b(sk-|ghp_|glpat-)[a-z0-9_-]{20}"#
    );
    if text.contains(['=', '-', '_']) && shape.is_match(text) {
        faults.add(
            FILE,
            path,
            "this seems to hold a credential, and the file is committed",
            "Read it from the environment, as in TOKEN=$TOKEN",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths_at_fault(text: &str) -> Vec<String> {
        let mut faults = Faults::default();
        Policy::read(text, &mut faults);
        faults.errors.into_iter().map(|it| it.path).collect()
    }

    #[test]
    fn the_shipped_profile_and_an_empty_one_are_valid() {
        assert_eq!(paths_at_fault(super::super::SHIPPED), [""; 0]);
        assert_eq!(paths_at_fault("{}"), [""; 0]);
    }

    #[test]
    fn every_fault_is_found_once_at_its_own_path() {
        let text = r#"{"version": 2, "approval": [], "escalation": ["x", "migration", "y"],
            "execution": {"maxParallelAgents": 17, "packetBytes": {"task": "big"}, "leaseMinutes": 0.5, "lease": 1},
            "models": {"deep": {"family": "opus", "fallbackTier": "fast"}, "fast": {"family": ""}},
            "sandbox": {"setupCommand": "NPM_TOKEN=abc npm ci"},
            "review": {"defaultReviewer": "a", "fallbackReviewers": ["a", "main-session", "b"], "reviewers": {"a":
                {"adapter": "codex-cli", "executable": "x", "providerFamily": "anthropic", "modelFamily": "m", "modelId": "m",
                 "reasoningEffort": "high", "sandbox": "read-only", "ephemeral": false}}}}"#;
        let expected = "approval version escalation[0] escalation[2] execution.maxParallelAgents execution.packetBytes.task \
            execution.lease models.fast.family execution.leaseMinutes models.deep.fallbackTier sandbox.setupCommand \
            review.fallbackReviewers[0] review.fallbackReviewers[1] review.fallbackReviewers[2] \
            review.reviewers.a.providerFamily review.reviewers.a.ephemeral";
        assert_eq!(paths_at_fault(text).join(" ").replace("$.", ""), expected);
    }
}
