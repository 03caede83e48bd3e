//! The user's approval of a spec, bound to the content of its folder.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::json;

use super::question::Offer;
use super::{Run, Work};
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::faults::Text;
use crate::change::policy::Role;
use crate::change::state::Approval;

#[derive(Debug, Clone)]
pub struct Approve {
    /// None covers every role that is required at this moment.
    pub role: Option<Role>,
    pub decision_ref: Text,
}

impl Run<'_> {
    pub fn approve(
        &mut self,
        work: &Work,
        Approve { role, decision_ref }: Approve,
    ) -> anyhow::Result<()> {
        let configured = &self.project.policy.approval.roles;
        ensure!(
            role.is_none_or(|it| configured.contains(&it)),
            "approval.roles in foundation.json does not list that role"
        );
        let digest = work.plan.content_digest();
        let mut roles = self
            .state
            .approval
            .take()
            .filter(|it| it.digest == digest)
            .map(|it| it.roles)
            .unwrap_or_default();
        roles.extend(role.map_or_else(|| work.route.roles.clone(), |it| [it].into()));
        self.audit(
            "approved",
            json!({"digest": digest, "role": role, "roles": roles, "decisionRef": decision_ref}),
        )?;
        self.state.approval = Some(Approval { digest, roles });
        self.save()
    }

    pub fn require_approval(&mut self, work: &Work) -> Step {
        if let Some(approve) = self.request.approve.take() {
            self.approve(work, approve)?;
        }
        let approved = self.state.missing_roles(work);
        if approved.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(());
        }
        let missing = approved.as_ref().unwrap_or(&work.route.roles);
        let roles = Vec::from_iter(missing.iter().map(Role::to_string)).join(", ");
        let message = match (&self.state.approval, &approved) {
            (_, Some(_)) => format!("The spec still needs approval from {roles}."),
            (Some(_), None) => "The change's folder was edited after it was approved. Ask the user to approve it as it is now.".to_owned(),
            (None, None) => "Show the user the spec, and ask for approval.".to_owned(),
        };
        let approve = |meaning: String, role: &str| Offer {
            option: "approve",
            meaning,
            command: Some(format!(
                "{} --approve-spec{role} --decision-ref REF",
                self.command(self.request.through)
            )),
        };
        let mut offers = Vec::from_iter(
            missing
                .iter()
                .map(|role| approve(format!("Approve as {role}"), &format!(" --role {role}"))),
        );
        offers.extend(
            missing
                .is_empty()
                .then(|| approve("Approve the spec".to_owned(), "")),
        );
        offers.push(Offer::pause());
        let next = Next::new(Action::AskUser, Reason::Approval, message)
            .with("folder", self.project.folder(&self.id))
            .with("plan", self.project.summary(&work.plan));
        let providers = work.plan.execution.providers.iter().map(|(name, it)| {
            format!(
                "{name} ({}, {}): {}",
                it.capability,
                it.adapter,
                it.command.join(" ")
            )
        });
        let checks = Vec::from_iter(
            work.plan
                .tasks
                .iter()
                .map(|it| format!("{} ({}): {}", it.id, it.kind, it.verify))
                .chain(providers),
        );
        Err(next
            .with("checks", checks)
            .with("route", &work.route)
            .with("missingRoles", missing)
            .with("recommendation", "approve")
            .with("options", offers)
            .into())
    }
}
