//! Hands out tasks under leases, runs their verify commands, and ticks them.

use foundation_actors::leases::{Claim, Denied, Lease};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Demand, Run, Work};
use crate::change::answer::{Action, Failure, Next, Reason, Step};
use crate::change::digest;
use crate::change::evidence::Verdict;
use crate::change::leases::{key, resource_scopes};
use crate::change::plan::tasks::{self, Task};
use crate::change::policy::Trigger;
use crate::change::sandbox::Content;
use crate::change::state::{Issued, Status};
use crate::files;

/// Foundation's signed word that it verified a task.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tick {
    task_fingerprint: String,
    workspace_hash: String,
    holder: String,
    generation: u64,
}

pub fn blocked_by(denied: Denied) -> Step<Next> {
    let until = |lease: &Lease| {
        chrono::DateTime::from_timestamp_millis(lease.expires_at_ms as i64)
            .unwrap_or_default()
            .format("%F %R UTC")
    };
    Ok(match denied {
        Denied::Scope { scope, by } if scope.starts_with("resource") => Next::wait(
            Reason::LeaseResourceHeld,
            &by.holder,
            format!(
                "{} holds the {scope}, at most until {} unless renewed",
                by.key,
                until(&by)
            ),
        ),
        Denied::Held(by) | Denied::Scope { by, .. } => Next::wait(
            Reason::LeaseHeld,
            &by.holder,
            format!("{} is leased to them until {}", by.key, until(&by)),
        ),
        Denied::Full(count) => Next::wait(
            Reason::AgentLimit,
            "other agents",
            format!("{count} tasks are leased, which is execution.maxParallelAgents"),
        ),
        Denied::Fenced => Next::wait(
            Reason::LeaseHeld,
            "the next holder",
            "this lease expired or was taken over, so the result was not used",
        ),
        failed => return Err(failed.into()),
    })
}

impl Run<'_> {
    pub(super) async fn build(&mut self, work: &mut Work) -> Step {
        self.distrust_ticks(work)?;
        while work.plan.tasks.iter().any(|it| !it.is_ticked) {
            self.state.status = Status::Building;
            let (task, lease) = self.lease_a_task(work).await?;
            let content = self.attempt(work, &task, &lease).await?;
            let tick = Tick {
                task_fingerprint: self.task_fingerprint(&task),
                workspace_hash: content.hash(),
                holder: lease.holder.clone(),
                generation: lease.generation,
            };
            self.file_receipt(&format!("task-{}", task.id), &tick)?;
            self.set_tick(work, &task.id, true)?;
            self.state.issued.remove(&task.id);
            self.note_implementer();
            self.save()?;
            self.project.leases().await.release(&lease).await?;
            self.audit(
                "task-verified",
                json!({"task": task.id, "holder": lease.holder}),
            )?;
        }
        Ok(())
    }

    fn task_fingerprint(&self, task: &Task) -> String {
        digest(&(
            &self.id,
            &task.id,
            &task.outcome,
            &task.verify,
            &task.repository,
        ))
    }

    fn set_tick(&self, work: &mut Work, id: &str, is_ticked: bool) -> anyhow::Result<()> {
        let file = self.project.folder(&self.id).join(tasks::FILE);
        files::write(
            &file,
            tasks::with_tick(&files::read_text(&file)?, id, is_ticked),
        )?;
        work.plan
            .tasks
            .iter_mut()
            .filter(|it| it.id == id)
            .for_each(|it| it.is_ticked = is_ticked);
        Ok(())
    }

    /// Takes away each tick that has no valid receipt.
    fn distrust_ticks(&mut self, work: &mut Work) -> Step {
        let mut unproven = Vec::new();
        for task in work.plan.tasks.iter().filter(|it| it.is_ticked) {
            match self.read_receipt::<Tick>(&format!("task-{}", task.id)) {
                Ok(tick) if tick.task_fingerprint == self.task_fingerprint(task) => {}
                Ok(_) | Err(Reason::ReceiptMissing) => {
                    unproven.push((task.id.clone(), Reason::TickNotVerified))
                }
                Err(reason) => unproven.push((task.id.clone(), reason)),
            }
        }
        let Some(reason) = unproven.first().map(|it| it.1) else {
            return Ok(());
        };
        let ids = Vec::from_iter(unproven.into_iter().map(|it| it.0));
        for id in &ids {
            self.set_tick(work, id, false)?;
        }
        self.state.status = Status::Building;
        self.state
            .fired
            .extend((reason != Reason::SecretChanged).then_some(Trigger::EvidenceAnomaly));
        self.audit("ticks-removed", json!({"tasks": ids, "reason": reason}))?;
        let cause = match reason {
            Reason::TickNotVerified => "were ticked by hand or edited after their tick",
            Reason::SecretChanged => "were verified under another server secret",
            _ => "have receipts that were edited",
        };
        let message = format!(
            "These tasks {cause}, so their ticks are removed. Resume, and Foundation verifies each."
        );
        Err(Next::new(Action::Repair, reason, message)
            .with("tasks", ids)
            .into())
    }

    fn ready_tasks(work: &Work) -> impl Iterator<Item = &Task> {
        let is_done = |id: &String| work.plan.task(id).is_ok_and(|it| it.is_ticked);
        work.plan
            .tasks
            .iter()
            .filter(move |it| !it.is_ticked && it.depends.iter().all(is_done))
    }

    async fn lease_a_task(&self, work: &Work) -> Step<(Task, Lease)> {
        let (leases, holder, execution) = (
            self.project.leases().await,
            self.request.implementer().identity,
            &self.project.policy.execution,
        );
        let mut ready = Vec::from_iter(Self::ready_tasks(work));
        let live = leases.of(&self.id).await?;
        // An amendment can remove a task that is leased, or make it wait for another.
        for lease in live
            .iter()
            .filter(|lease| ready.iter().all(|it| key(&self.id, &it.id) != lease.key))
        {
            leases.release(lease).await?;
        }
        ready.sort_by_key(|task| {
            !live
                .iter()
                .any(|it| it.key == key(&self.id, &task.id) && it.holder == holder)
        });
        let mut first_denial = None;
        for task in ready {
            let mut scopes = resource_scopes(&task.resources);
            scopes.insert(0, format!("workspace {}", key(&self.id, &task.repository)));
            let claim = Claim {
                key: key(&self.id, &task.id),
                holder: holder.clone(),
                scopes,
                term: execution.lease_term(),
                limit: Some(execution.max_parallel_agents.get()),
            };
            match leases.grant(claim).await {
                Ok(lease) => return Ok((task.clone(), lease)),
                Err(denied) => first_denial = first_denial.or(Some(denied)),
            }
        }
        Err(blocked_by(first_denial.unwrap_or(Denied::Fenced))?.into())
    }

    /// Verifies the task if work on it shows, and otherwise stops to ask for that work.
    async fn attempt(&mut self, work: &Work, task: &Task, lease: &Lease) -> Step<Content> {
        let content = self.content(work).await?;
        let is_new = !self.state.issued.contains_key(&task.id);
        let (name, provider) = work.plan.verifier(task);
        let demand = self.provider_demand(work, &content, name, provider).await?;
        let lacking = self.lacking_work(work, task, &demand, &content).await?;
        let mut failures = Vec::new();
        if lacking.is_none() {
            let (project, term) = (self.project, self.project.policy.execution.lease_term());
            let kept = project
                .leases()
                .await
                .keep(lease, term, self.run_providers(work, &[&demand]))
                .await;
            self.note_by_products(work).await?;
            let outcomes = match kept {
                Ok(outcomes) => outcomes?,
                Err(denied) => return Err(blocked_by(denied)?.into()),
            };
            failures = outcomes
                .into_iter()
                .filter(|it| it.verdict != Verdict::Pass)
                .map(|it| it.failure)
                .collect();
            if failures.is_empty() {
                return Ok(content);
            }
        }
        Err(self
            .hand_out(
                work,
                task,
                lease,
                &content,
                failures,
                lacking.filter(|_| !is_new),
            )
            .await?
            .into())
    }

    /// Why the task cannot be verified yet. Another task's edits and command are no sign of this one's work.
    async fn lacking_work(
        &mut self,
        work: &Work,
        task: &Task,
        demand: &Demand,
        content: &Content,
    ) -> Step<Option<&'static str>> {
        let (place, in_scope, now) = (
            work.place(&task.repository)?,
            task.scope(),
            content.tree(&task.repository),
        );
        let issued = self.state.issued.get(&task.id).cloned();
        let mut edits = place
            .checkout
            .edits(&self.sandbox(&task.repository)?.base.tree, now)
            .await?;
        edits.retain(|it| in_scope(&it.path));
        let earlier = Vec::from_iter(
            work.plan
                .tasks
                .iter()
                .filter(|it| it.is_ticked && it.repository == task.repository),
        );
        let earlier_scopes = Vec::from_iter(earlier.iter().map(|it| it.scope()));
        let has_own_edit = edits
            .iter()
            .any(|edit| !earlier_scopes.iter().any(|covers| covers(&edit.path)));
        let was_verified = self
            .read_receipt::<Tick>(&format!("task-{}", task.id))
            .map_or_else(
                |it| it != Reason::ReceiptMissing,
                |it| it.task_fingerprint == self.task_fingerprint(task),
            );
        Ok(match issued {
            _ if has_own_edit || was_verified => None,
            None => Some("It has not been started."),
            Some(_) if !task.changes_behaviour() => None,
            Some(_) if edits.is_empty() => Some(
                "Nothing in its paths has changed, so it stays unticked. If it needs no edit, amend its kind to chore, which the user must approve.",
            ),
            // The tree from then may have been pruned, which takes long enough for work to have been done.
            Some(issued)
                if place
                    .checkout
                    .edits(&issued.tree, now)
                    .await
                    .map_or(true, |it| it.iter().any(|it| in_scope(&it.path))) =>
            {
                None
            }
            // Work done ahead of its turn shows in a command of its own that failed before.
            Some(_)
                if earlier.iter().all(|it| it.verify != task.verify)
                    && !self.passed_before(work, demand).await? =>
            {
                None
            }
            Some(_) => Some(
                "Its paths have not changed since it was handed out, and its verify command does not show work of its own. Do the work, or amend it to a command that checks this task alone.",
            ),
        })
    }

    async fn hand_out(
        &mut self,
        work: &Work,
        task: &Task,
        lease: &Lease,
        content: &Content,
        failures: Vec<Failure>,
        lacking: Option<&str>,
    ) -> Step<Next> {
        let standing = match self.afford(work) {
            Ok(standing) => standing,
            Err(stop) => {
                self.project.leases().await.release(lease).await?;
                return Err(stop);
            }
        };
        let mut issued = match self.state.issued.remove(&task.id) {
            Some(issued) => issued,
            None => {
                let memories = self
                    .project
                    .recall(&work.plan, task)
                    .await
                    .inspect_err(|error| {
                        self.warn(format!("no memories could be recalled: {error}"))
                    });
                Issued {
                    tree: content.tree(&task.repository).to_owned(),
                    failures: 0,
                    memories: memories.unwrap_or_default(),
                }
            }
        };
        issued.failures = (issued.failures + u32::from(!failures.is_empty())).min(2);
        self.state
            .fired
            .extend((issued.failures == 2).then_some(Trigger::TwoFailedAttempts));
        let route = work
            .route
            .clone()
            .escalated(&self.project.policy, &self.state.fired);
        let packet = self.project.task_packet(
            &work.plan,
            &route,
            task,
            work.place(&task.repository)?,
            &issued.memories,
        );
        let note = lacking
            .or(failures.first().map(|_| "Its verify command failed."))
            .unwrap_or_default();
        let next = Next::new(
            Action::Edit,
            Reason::Task,
            format!("Implement {}. {note}", task.id).trim_end(),
        )
        .with_all(packet);
        let elsewhere = Vec::from_iter(
            Self::ready_tasks(work)
                .filter(|it| it.repository != task.repository)
                .map(|it| &it.id),
        );
        let next = if failures.is_empty() {
            next
        } else {
            self.with_signal(next, &(&task.id, content))
        };
        let next = next
            .with("verificationFailures", failures)
            .with("readyForOtherOwners", elsewhere);
        let next = next.with("lease", json!({"owner": lease.holder, "generation": lease.generation, "expiresAt": chrono::DateTime::from_timestamp_millis(lease.expires_at_ms as i64)}));
        self.state.issued.insert(task.id.clone(), issued);
        Ok(self.with_budget(next, &standing))
    }
}
