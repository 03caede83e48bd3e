//! Evidence that Foundation cannot make itself: signed CI results, and what someone observed.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Artifact, Receipt, Verdict, ci};
use crate::change::Project;
use crate::change::answer::{Action, Next, Reason, Stop};
use crate::change::faults::Text;
use crate::change::plan::documents::{Adapter, Provider};
use crate::change::run::{Demand, Run, Source, Work};

pub struct Observation {
    pub passed: bool,
    pub observation: Text,
    /// Who or what saw it.
    pub source: Text,
    pub artifact: Option<PathBuf>,
    pub reference: Option<Text>,
}

impl Run<'_> {
    pub fn external_evidence(&mut self, work: &Work, demand: &Demand, provider: &Provider) -> Stop {
        let (id, name) = (&self.id, &demand.name);
        let command = match provider.ci {
            Some(_) => format!("foundation evidence verify-ci {id} {name} ENVELOPE"),
            None => format!(
                "foundation evidence record {id} {name} --status pass --observation TEXT --source WHO --reference URL"
            ),
        };
        match self.valid_receipt(demand) {
            Ok(receipt) if receipt.status == Verdict::Fail => {
                let next = Next::new(
                    Action::Repair,
                    Reason::EvidenceFailed,
                    format!("{name} failed outside Foundation. Mend the cause in the workspace."),
                );
                self.repair(
                    work,
                    next.with("observation", receipt.observation),
                    &demand.binding,
                )
            }
            _ => {
                let next = Next::new(
                    Action::RunExternal,
                    Reason::ExternalEvidence,
                    format!(
                        "{name} must give {} evidence for this very workspace.",
                        demand.capability
                    ),
                );
                let workspace = work.places.get(&provider.repository).map(|it| &it.folder);
                next.with("provider", name)
                    .with("workspace", workspace)
                    .with("workspaceHash", &demand.binding.input_identity)
                    .with("command", command)
                    .into()
            }
        }
    }
}

impl Project {
    async fn demand_of(&self, id: &str, name: &str) -> anyhow::Result<(Run<'_>, Work, Demand)> {
        let mut run = Run::alone(self, id).await?;
        let mut work = run.valid_work()?;
        let demands = run.survey(&mut work).await?.demands;
        let demand = demands
            .into_iter()
            .find(|it| it.name == name)
            .with_context(|| {
                format!("{id} has no provider {name}; `foundation providers {id}` lists them")
            })?;
        Ok((run, work, demand))
    }

    /// What a CI result must name as its `workspaceHash`.
    pub async fn hash(&self, id: &str, provider: &str) -> anyhow::Result<String> {
        Ok(self.demand_of(id, provider).await?.2.binding.input_identity)
    }

    /// Any mismatch writes no receipt.
    pub async fn verify_ci(
        &self,
        id: &str,
        name: &str,
        envelope: &Value,
    ) -> anyhow::Result<Receipt> {
        let (run, work, demand) = self.demand_of(id, name).await?;
        let provider = work.plan.execution.providers.get(name);
        let (provider, issuer) = provider
            .and_then(|it| Some((it, it.ci.as_ref()?)))
            .with_context(|| format!("{name} has no ci issuer and key"))?;
        let payload = ci::open(issuer, envelope)?;
        ensure!(
            (payload.change_id.as_str(), payload.provider.as_str()) == (id, name),
            "the result is for {} of {}",
            payload.provider,
            payload.change_id
        );
        ensure!(
            payload.workspace_hash == demand.binding.input_identity,
            "the result is for another workspace; `foundation hash {id} {name}` gives the present hash"
        );
        if let Some(commit) = &payload.commit {
            let workspace = crate::change::git::Git::at(&work.place(&provider.repository)?.folder);
            let heads = [
                workspace.head().await?,
                run.sandbox(&provider.repository)?.base.head.clone(),
            ];
            ensure!(
                heads.contains(&Some(commit.clone())),
                "the commit {commit} is neither the workspace's HEAD nor its base"
            );
        }
        let observation = format!("signed by {} for {}", issuer.issuer, payload.run_url);
        let receipt = Receipt {
            artifacts: payload.artifacts.clone(),
            ..Receipt::new(&work, &demand, payload.verdict(), observation)
        };
        run.file_receipt(name, &receipt)?;
        run.audit(
            "ci-verified",
            json!({"provider": name, "status": receipt.status, "runUrl": payload.run_url}),
        )?;
        Ok(receipt)
    }

    pub async fn record(&self, id: &str, name: &str, seen: Observation) -> anyhow::Result<Receipt> {
        let (run, work, demand) = self.demand_of(id, name).await?;
        let takes_manual = matches!(&demand.source, Source::Provider(it) if it.adapter == Adapter::External && it.ci.is_none());
        ensure!(
            takes_manual,
            "only an external provider without ci takes manual evidence"
        );
        ensure!(
            seen.artifact.is_some() || seen.reference.is_some(),
            "manual evidence needs an artifact or a reference"
        );
        let reference = seen
            .reference
            .map(|it| format!(", {it}"))
            .unwrap_or_default();
        let verdict = if seen.passed {
            Verdict::Pass
        } else {
            Verdict::Fail
        };
        let mut receipt = Receipt::manual(
            &work,
            &demand,
            verdict,
            format!("{} ({}{reference})", seen.observation, seen.source),
        );
        receipt
            .artifacts
            .extend(seen.artifact.as_deref().map(Artifact::of).transpose()?);
        run.file_receipt(name, &receipt)?;
        run.audit(
            "evidence-recorded",
            json!({"provider": name, "status": verdict}),
        )?;
        Ok(receipt)
    }
}
