//! Runs the providers that lack a valid pass, in dependency order, and files their receipts.

use std::time::Duration;

use foundation_actors::leases::Claim;

use super::bench::{Bench, Outcome};
use super::{Artifact, Receipt, Verdict};
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::digest;
use crate::change::leases::{key, resource_scopes};
use crate::change::plan::documents::Provider;
use crate::change::policy::Trigger;
use crate::change::run::{Demand, Run, Survey, Work, blocked_by};

/// Short, and renewed while providers run, so that a dead process soon frees their resources.
const RESOURCE_TERM: Duration = Duration::from_secs(15);

/// Those of `waiting` that can run together: none needs another, and no two share a resource.
pub fn take_wave<'d>(waiting: &mut Vec<&'d Demand>) -> Vec<&'d Demand> {
    let names = Vec::from_iter(waiting.iter().map(|it| it.name.clone()));
    let mut taken: Vec<&String> = Vec::new();
    let fits = |demand: &mut &'d Demand| {
        let Some(provider) = demand.runnable() else {
            return true;
        };
        let is_free = provider.depends_on.iter().all(|it| !names.contains(it))
            && provider.resources.iter().all(|it| !taken.contains(&it));
        taken.extend(provider.resources.iter().filter(|_| is_free));
        is_free
    };
    waiting.extract_if(.., fits).collect()
}

pub fn named<'d>(demands: &[&'d Demand]) -> Vec<(&'d str, &'d Provider)> {
    demands
        .iter()
        .filter_map(|it| Some((it.name.as_str(), it.runnable()?)))
        .collect()
}

impl Run<'_> {
    pub async fn require_passes(
        &mut self,
        work: &Work,
        survey: &Survey,
        demands: &[&Demand],
    ) -> Step {
        let (mut waiting, mut failures) = (demands.to_vec(), Vec::new());
        while !waiting.is_empty() && failures.is_empty() {
            let wave = take_wave(&mut waiting);
            let project = self.project;
            let outcomes = holding_resources(
                project,
                &work.plan.id,
                &wave,
                self.run_providers(work, &wave),
            )
            .await;
            self.note_by_products(work).await?;
            failures.extend(
                outcomes?
                    .into_iter()
                    .filter(|it| it.verdict != Verdict::Pass)
                    .map(|it| it.failure),
            );
        }
        if failures.is_empty() {
            return Ok(());
        }
        let next = Next::new(
            Action::Repair,
            Reason::EvidenceFailed,
            "These checks did not pass. Mend the cause in the workspace.",
        )
        .with("failures", failures);
        Err(self.repair(work, next, &survey.content))
    }

    /// Runs them together in the change's workspaces.
    pub async fn run_providers(
        &mut self,
        work: &Work,
        demands: &[&Demand],
    ) -> anyhow::Result<Vec<Outcome>> {
        let folders = work
            .places
            .iter()
            .map(|(id, place)| (id.clone(), place.folder.clone()))
            .collect();
        let mut outcomes = Bench::new(self, work, folders, false)?
            .run(&named(demands))
            .await?;
        for (demand, outcome) in demands.iter().zip(&mut outcomes) {
            let attempt = digest(&(
                &demand.binding.provider_fingerprint,
                &demand.binding.input_identity,
            ))[..24]
                .to_owned();
            if outcome.verdict == Verdict::Fail {
                self.state.failures.insert(attempt);
            } else if outcome.verdict == Verdict::Pass && self.state.failures.contains(&attempt) {
                outcome.verdict = Verdict::Fail;
                outcome.failure.problem = format!(
                    "it is flaky: it passed now, but failed on this very content. Make it reliable. If the user finds that the machine was at fault: foundation change resolve {} --forget-failures --decision-ref REF",
                    self.id
                );
                self.state.fired.insert(Trigger::EvidenceAnomaly);
            }
            self.save()?;
            let mut receipt = Receipt::new(
                work,
                demand,
                outcome.verdict,
                outcome.failure.problem.clone(),
            );
            receipt.artifacts = [&outcome.failure.log]
                .into_iter()
                .chain(&outcome.report)
                .filter_map(|it| Artifact::of(it).ok())
                .collect();
            self.file_receipt(&demand.name, &receipt)?;
        }
        Ok(outcomes)
    }
}

/// Does `run` while no task or provider of another change can use the wave's resources.
pub async fn holding_resources<T>(
    project: &crate::change::Project,
    id: &str,
    wave: &[&Demand],
    run: impl Future<Output = anyhow::Result<T>>,
) -> Step<T> {
    let scopes = resource_scopes(named(wave).into_iter().flat_map(|it| &it.1.resources));
    if scopes.is_empty() {
        return Ok(run.await?);
    }
    let leases = project.leases().await;
    let held = async {
        let lease = leases
            .grant(Claim {
                key: key(id, "providers"),
                holder: "Foundation".to_owned(),
                scopes,
                term: RESOURCE_TERM,
                limit: None,
            })
            .await?;
        let done = leases.keep(&lease, RESOURCE_TERM, run).await?;
        leases.release(&lease).await.map(|()| done)
    };
    match held.await {
        Ok(done) => Ok(done?),
        Err(denied) => Err(blocked_by(denied)?.into()),
    }
}
