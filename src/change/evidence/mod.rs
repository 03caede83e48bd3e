//! Receipts: signed results, each bound to the contract, the command and the content that it is about.

mod base_run;
mod bench;
pub mod ci;
mod external;
mod providers;
mod results;

use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::base_run::{is_test_file, rust_code_lines};
pub use self::external::Observation;
use super::answer::Reason;
use super::paths::matcher;
use super::plan::documents::Provider;
use super::policy::words;
use super::project::read_json;
use super::review::ReviewRecord;
use super::run::{Demand, Run, Source, Work};
use super::sandbox::Content;
use super::seal::Broken;
use super::{digest, pretty};
use crate::{crypto, files};

pub const BASE_RUN: &str = "discrimination";

words! {
    Verdict { Pass, Fail, Error, #[serde(alias = "warn")] Inconclusive }
    Execution { Harness, Manual }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub workspace_hash: String,
    pub contract_fingerprint: String,
    pub provider_fingerprint: String,
    /// The workspace's hash, unless the provider names its inputs.
    pub input_identity: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    pub sha256: String,
    pub size: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub change_id: String,
    pub provider: String,
    pub capability: String,
    pub status: Verdict,
    pub execution: Execution,
    #[serde(flatten)]
    pub binding: Binding,
    pub claims: Vec<String>,
    pub observation: String,
    /// It passes only because the policy asks for a warning.
    pub is_advisory: bool,
    pub artifacts: Vec<Artifact>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewRecord>,
    pub created_at: DateTime<Utc>,
}

impl Artifact {
    pub fn of(file: &Path) -> anyhow::Result<Self> {
        let bytes = anyhow::Context::with_context(std::fs::read(file), || {
            format!("cannot read {}", file.display())
        })?;
        Ok(Self {
            name: file
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            sha256: crypto::sha256_hex(&bytes),
            size: Some(bytes.len()),
        })
    }
}

impl Receipt {
    pub(super) fn new(work: &Work, demand: &Demand, status: Verdict, observation: String) -> Self {
        let claims = work.plan.claims.iter().filter(|it| {
            it.capabilities.contains(&demand.capability) || matches!(demand.source, Source::Review)
        });
        Self {
            change_id: work.plan.id.clone(),
            provider: demand.name.clone(),
            capability: demand.capability.clone(),
            status,
            execution: Execution::Harness,
            binding: demand.binding.clone(),
            claims: claims.map(|it| it.id.clone()).collect(),
            observation,
            is_advisory: false,
            artifacts: Vec::new(),
            review: None,
            created_at: Utc::now(),
        }
    }

    pub(super) fn manual(
        work: &Work,
        demand: &Demand,
        status: Verdict,
        observation: String,
    ) -> Self {
        Self {
            execution: Execution::Manual,
            ..Self::new(work, demand, status, observation)
        }
    }
}

pub fn is_lockfile(path: &str) -> bool {
    [
        ".lock",
        ".lockb",
        "-lock.json",
        "-lock.yaml",
        "npm-shrinkwrap.json",
        "go.sum",
    ]
    .iter()
    .any(|it| path.ends_with(it))
}

pub fn explain(lapse: Reason) -> &'static str {
    match lapse {
        Reason::ReceiptAltered => "a receipt was edited, and its signature no longer fits",
        Reason::SecretChanged => "a receipt was signed with another server secret",
        Reason::ContractStale => "the claims, intent, impact or review policy changed after Prove",
        Reason::ProviderFingerprintStale => {
            "a command, its environment, a lockfile or the change's folder changed after Prove"
        }
        Reason::Stale | Reason::ProviderInputsStale => {
            "a file in the workspace changed after Prove"
        }
        _ => "evidence that it needs is missing or did not pass",
    }
}

impl Run<'_> {
    pub fn receipt_folder(&self) -> PathBuf {
        self.project.state("receipts").join(&self.id)
    }

    pub fn file_receipt(&self, name: &str, receipt: &impl Serialize) -> anyhow::Result<()> {
        files::write(
            &self.receipt_folder().join(format!("{name}.json")),
            pretty(&self.seal.sign(receipt)),
        )
    }

    pub fn read_receipt<T: DeserializeOwned>(&self, name: &str) -> Result<T, Reason> {
        let signed = read_json(&self.receipt_folder().join(format!("{name}.json")))
            .map_err(|_| Reason::ReceiptAltered)?;
        self.seal
            .open(signed.ok_or(Reason::ReceiptMissing)?)
            .map_err(|broken| match broken {
                Broken::Altered => Reason::ReceiptAltered,
                Broken::OtherSecret => Reason::SecretChanged,
            })
    }

    /// The receipt, whatever its status, if it is about the change as it is now.
    pub fn valid_receipt(&self, demand: &Demand) -> Result<Receipt, Reason> {
        let receipt: Receipt = self.read_receipt(&demand.name)?;
        let (then, now) = (&receipt.binding, &demand.binding);
        let checks = [
            (
                receipt.change_id == self.id && receipt.provider == demand.name,
                Reason::ReceiptAltered,
            ),
            (
                then.contract_fingerprint == now.contract_fingerprint,
                Reason::ContractStale,
            ),
            (
                then.provider_fingerprint == now.provider_fingerprint,
                Reason::ProviderFingerprintStale,
            ),
            (
                then.input_identity == now.input_identity,
                if now.input_identity == now.workspace_hash {
                    Reason::Stale
                } else {
                    Reason::ProviderInputsStale
                },
            ),
        ];
        checks
            .into_iter()
            .find(|it| !it.0)
            .map_or(Ok(receipt), |it| Err(it.1))
    }

    pub fn valid_pass(&self, demand: &Demand) -> Result<Receipt, Reason> {
        Some(self.valid_receipt(demand)?)
            .filter(|it| it.status == Verdict::Pass)
            .ok_or(Reason::EvidenceFailed)
    }

    pub fn contract_fingerprint(&self, work: &Work) -> String {
        let (plan, policy) = (&work.plan, &self.project.policy);
        digest(&(
            &plan.claims,
            &plan.why,
            plan.facts.impact,
            &policy.review,
            policy.workflow.review_policy,
            policy.workflow.review_circuit,
        ))
    }

    pub fn binding(
        &self,
        work: &Work,
        content: &Content,
        provider_fingerprint: String,
        inputs: Option<String>,
    ) -> Binding {
        Binding {
            workspace_hash: content.hash(),
            contract_fingerprint: self.contract_fingerprint(work),
            provider_fingerprint,
            input_identity: inputs.unwrap_or_else(|| content.hash()),
        }
    }

    pub async fn provider_demand(
        &self,
        work: &Work,
        content: &Content,
        name: String,
        provider: Provider,
    ) -> anyhow::Result<Demand> {
        let (mut inputs, mut lockfiles, is_input) =
            (Vec::new(), Vec::new(), matcher(&provider.inputs));
        for repository in provider
            .repositories
            .iter()
            .chain([&provider.repository])
            .filter(|_| !provider.inputs.is_empty())
        {
            let files = work
                .place(repository)?
                .checkout
                .files(content.tree(repository))
                .await?;
            lockfiles.extend(files.iter().filter(|it| is_lockfile(&it.0)).cloned());
            inputs.push(Vec::from_iter(
                files.into_iter().filter(|it| is_input(&it.0)),
            ));
        }
        // Keyed, so that a receipt gives no way to guess a secret.
        let secrets = Vec::from_iter(
            provider
                .env_from
                .iter()
                .map(|name| self.seal.mac(&std::env::var(name).ok())),
        );
        let services = Vec::from_iter(
            provider
                .services
                .iter()
                .map(|it| work.plan.execution.services.get(it)),
        );
        let how = digest(&(&provider, secrets, services, lockfiles));
        // Inputs that match no file are a slip, and must not make a receipt last for ever.
        let binding = self.binding(
            work,
            content,
            how,
            inputs
                .iter()
                .any(|it| !it.is_empty())
                .then(|| digest(&inputs)),
        );
        Ok(Demand {
            name,
            capability: provider.capability.clone(),
            source: Source::Provider(Box::new(provider)),
            binding,
        })
    }
}
