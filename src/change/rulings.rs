//! What a user can decide outside a question. Each decision is audited with its reference.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use foundation_actors::leases::Lease;
use serde::Serialize;
use serde_json::json;

use super::Project;
use super::answer::{Action, Answer, Next, Reason};
use super::faults::Text;
use super::leases::key;
use super::run::{Approve, Run, Source};
use super::sandbox::Content;
use super::state::{Status, Waiver};
use crate::files;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ruling {
    pub reason: Text,
    /// Where the user said so: a message, a ticket or a link.
    pub decision_ref: Text,
}

impl std::fmt::Display for Ruling {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.reason, self.decision_ref)
    }
}

pub enum Resolution {
    Approve(Option<super::policy::Role>),
    CiNotRequired,
    HandoffDone(String),
    /// The machine was at fault, so an earlier failure does not make a pass flaky.
    ForgetFailures,
}

fn recorded(run: Run, message: impl Into<String>) -> anyhow::Result<Answer> {
    run.finish(Ok(Next::new(Action::Done, Reason::Recorded, message)))
}

impl Project {
    pub async fn waive(
        &self,
        id: &str,
        capability: &str,
        ruling: Ruling,
    ) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        let mut work = run.valid_work()?;
        let survey = run.survey(&mut work).await?;
        let needed: BTreeSet<&str> = survey
            .demands
            .iter()
            .map(|it| it.capability.as_str())
            .collect();
        ensure!(
            needed.contains(capability),
            "the change needs no {capability} evidence; it needs {}",
            Vec::from_iter(needed.iter().copied()).join(", ")
        );
        let mut providers = survey
            .demands
            .iter()
            .filter(|it| matches!(it.source, Source::Provider(_)));
        ensure!(
            providers
                .any(|it| it.capability != capability && run.waiver_for(&survey, it).is_none()),
            "that would drop the change's last provider"
        );
        run.audit(
            "waived",
            json!({"capability": capability, "ruling": ruling}),
        )?;
        run.state
            .waivers
            .retain(|it| it.bound_to == survey.identity && it.capability != capability);
        run.state.waivers.push(Waiver {
            capability: capability.to_owned(),
            reason: ruling.reason.to_string(),
            decision_ref: ruling.decision_ref.to_string(),
            bound_to: survey.identity,
        });
        run.state.status = Status::Building;
        recorded(
            run,
            format!("{capability} is waived until the workspace or the spec changes."),
        )
    }

    pub async fn revoke_waiver(
        &self,
        id: &str,
        capability: &str,
        ruling: Ruling,
    ) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        run.valid_work()?;
        let at = run
            .state
            .waivers
            .iter()
            .position(|it| it.capability == capability)
            .with_context(|| format!("{capability} is not waived"))?;
        run.audit(
            "waiver-revoked",
            json!({"capability": capability, "ruling": ruling}),
        )?;
        run.state.waivers.remove(at);
        run.state.status = Status::Building;
        recorded(run, format!("{capability} is required again."))
    }

    pub async fn resolve(
        &self,
        id: &str,
        resolution: Resolution,
        decision_ref: Text,
    ) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        let event = match resolution {
            Resolution::Approve(role) => {
                let work = run.valid_work()?;
                run.approve(&work, Approve { role, decision_ref })?;
                let end = run
                    .require_approval(&work)
                    .map(|()| Next::new(Action::Done, Reason::Recorded, "The spec is approved."));
                return run.finish(end);
            }
            Resolution::CiNotRequired => {
                run.state.is_ci_excused = true;
                "ci-not-required".to_owned()
            }
            Resolution::ForgetFailures => {
                run.state.failures.clear();
                "failures-forgotten".to_owned()
            }
            Resolution::HandoffDone(handoff) => {
                ensure!(
                    self.plan(id)?.handoffs.iter().any(|it| *it.id == handoff),
                    "{id} has no hand-off {handoff}"
                );
                run.state.finished_handoffs.insert(handoff.clone());
                format!("handoff-done {handoff}")
            }
        };
        run.audit(&event, json!({"decisionRef": decision_ref}))?;
        recorded(run, "The decision is recorded.")
    }

    pub async fn continue_budget(&self, id: &str, ruling: Ruling) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        let standing = self.budget_standing(&run.valid_work()?, &run.state.windows)?;
        ensure!(
            standing.mode >= super::budget::Mode::CompletionOnly,
            "less than 85% of this budget window is spent, so no other is needed"
        );
        ensure!(
            run.state.status < Status::Proven,
            "the change is proven, so no work for a model remains"
        );
        ensure!(
            run.has_window_left(),
            "the change has had execution.maxContinuationWindows continuations"
        );
        run.audit("budget-continued", json!({"ruling": ruling}))?;
        run.open_window()?;
        recorded(run, "A new budget window is open.")
    }

    /// Moves the change's folder, state, receipts and work, as patches, under `.foundation/recovery/abandoned/`.
    pub async fn abandon(&self, id: &str, ruling: Ruling) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        ensure!(
            run.state.landing.is_none(),
            "{id} has landed; `foundation advance {id} --undo-land` takes it back"
        );
        let numbered = (1..).map(|number| {
            if number == 1 {
                id.to_owned()
            } else {
                format!("{id}.{number}")
            }
        });
        let kept = numbered
            .map(|it| self.state("recovery/abandoned").join(it))
            .find(|it| !it.join("state").exists())
            .context("no name is free")?;
        run.remove_workspaces(&Content::default(), &kept).await?;
        run.audit("abandoned", json!({"ruling": ruling, "usage": self.in_books(|books| books.changes.remove(id))?.map(|it| it.total())}))?;
        run.save()?;
        for (folder, name) in [
            (self.folder(id), "change"),
            (run.receipt_folder(), "receipts"),
            (self.state("changes").join(id), "state"),
        ] {
            if folder.exists() {
                files::remove(&kept.join(name))?;
                files::move_to(&folder, &kept.join(name))?;
            }
        }
        run.state.status = Status::Abandoned;
        let next = Next::new(
            Action::Done,
            Reason::Recorded,
            format!("The change is abandoned, and kept in {}.", kept.display()),
        );
        run.finish(Ok(next.resumed_by("foundation changes".to_owned())))
    }

    async fn lease_of(&self, id: &str, task: &str, owner: &str) -> anyhow::Result<Lease> {
        self.check_known(id)?;
        let live = self
            .leases()
            .await
            .of(id)
            .await?
            .into_iter()
            .find(|it| it.key == key(id, task));
        let lease = live
            .with_context(|| format!("{task} has no live lease; it has expired or was released"))?;
        ensure!(
            lease.holder == owner,
            "{task} is leased to {}, and not to {owner}",
            lease.holder
        );
        Ok(lease)
    }

    /// Renews the owner's lease, if it is still of that generation.
    pub async fn heartbeat(
        &self,
        id: &str,
        task: &str,
        owner: &str,
        generation: Option<u64>,
    ) -> anyhow::Result<Vec<Lease>> {
        let lease = self.lease_of(id, task, owner).await?;
        ensure!(
            generation.is_none_or(|it| it == lease.generation),
            "that lease has expired; {task} is now under generation {}",
            lease.generation
        );
        Ok(self
            .leases()
            .await
            .renew(lease.generation, self.policy.execution.lease_term())
            .await?)
    }

    /// Ends a live lease, which is the user's decision. The next holder's work is verified anew.
    pub async fn release(
        &self,
        id: &str,
        task: &str,
        owner: &str,
        ruling: Ruling,
    ) -> anyhow::Result<Lease> {
        let lease = self.lease_of(id, task, owner).await?;
        self.audit(
            id,
            "lease-released",
            json!({"lease": lease, "ruling": ruling}),
        )?;
        self.leases().await.release(&lease).await?;
        Ok(lease)
    }
}
