//! Whether a plan can be built, proven and merged. It rehearses the merge, so that Land meets no surprise.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::documents::*;
use super::{Plan, deltas_in, is_named, read_folder, tasks};
use crate::change::evidence::ci;
use crate::change::faults::Faults;
use crate::change::openspec::{Merged, merge};
use crate::change::policy::Grounding;
use crate::change::project::Project;
use crate::change::{check_name, quality};
use crate::files::{self, is_inside};

/// Capabilities that need no entry in `execution.yaml`.
const BUILT_IN: [&str; 5] = [
    "review",
    "acceptance",
    "discovery",
    quality::CHANGED,
    quality::MUTATION,
];

/// The names of Foundation's own receipts.
const RESERVED: [&str; 7] = [
    "proof",
    "review",
    "review-attempts",
    "acceptance",
    "discrimination",
    "quality-gate",
    "mutation-gate",
];

impl Plan {
    pub fn check(&self, project: &Project, faults: &mut Faults) -> anyhow::Result<()> {
        if self.why.is_empty() {
            faults.add(
                PROPOSAL,
                "",
                "it does not say why the change is made",
                "Add `## Why` and a sentence",
            );
        }
        if project.policy.workflow.grounding == Grounding::Required && self.decisions.is_empty() {
            faults.add(
                GROUNDING,
                "$.decisions",
                "the policy requires a decision ledger",
                "Give the draft decisions: [{decision, why}]",
            );
        }
        tasks::check(&self.tasks, faults);
        self.check_scopes(project, faults);
        self.check_evidence(faults);
        self.check_spec_files(faults);
        self.living_specs(|path| project.confined(&project.root.join(path)), faults)?;
        Ok(())
    }

    fn check_scopes(&self, project: &Project, faults: &mut Faults) {
        let scope = |id: &String| self.scopes.iter().find(|it| it.id == *id);
        for (
            at,
            Scope {
                id,
                mode,
                depends_on,
            },
        ) in self.scopes.iter().enumerate()
        {
            match project.repository(id) {
                Err(error) => faults.add(
                    REPOSITORIES,
                    id,
                    format!("{error:#}"),
                    "Correct it in openspec/repositories.yaml",
                ),
                Ok(known) if (known.mode, *mode) == (Access::Read, Access::Write) => faults.add(
                    REPOSITORIES,
                    id,
                    "the project lists it as read-only",
                    "Use mode read",
                ),
                Ok(_) => {}
            }
            if self.scopes[..at].iter().any(|it| it.id == *id) {
                faults.add(REPOSITORIES, id, "it is listed twice", "Remove one");
            }
            for unknown in depends_on.iter().filter(|it| scope(it).is_none()) {
                faults.add(
                    REPOSITORIES,
                    id,
                    format!("it depends on {unknown}, which the change does not list"),
                    "List it",
                );
            }
        }
        for task in self
            .tasks
            .iter()
            .filter(|it| scope(&it.repository).is_none_or(|it| it.mode == Access::Read))
        {
            faults.add(
                tasks::FILE,
                &task.id,
                format!("the change may not write to {}", task.repository),
                "List it in the change's repositories, with mode write",
            );
        }
        for (name, provider) in &self.execution.providers {
            for unknown in provider
                .repositories
                .iter()
                .chain([&provider.repository])
                .filter(|it| scope(it).is_none())
            {
                faults.add(
                    EXECUTION,
                    format!("$.providers.{name}"),
                    format!("the change does not list the repository {unknown}"),
                    "List it",
                );
            }
        }
    }

    fn check_evidence(&self, faults: &mut Faults) {
        let providers = self.providers();
        for (at, claim) in self.claims.iter().enumerate() {
            let path = format!("$.claims[{at}]");
            if claim.id.is_empty()
                || self.claims[..at]
                    .iter()
                    .any(|it| (&it.id, &it.scenario) == (&claim.id, &claim.scenario))
                    && self.files.contains_key(EVIDENCE)
            {
                faults.add(
                    EVIDENCE,
                    &path,
                    format!("the id \"{}\" is empty or used twice", claim.id),
                    "Give each requirement and scenario its own name",
                );
            }
            let is_served = |capability: &&String| {
                BUILT_IN.contains(&capability.as_str())
                    || (*capability == "test" && !self.tasks.iter().any(tasks::Task::is_tested))
                    || providers.values().any(|it| it.capability == **capability)
            };
            for lacking in claim.capabilities.iter().filter(|it| !is_served(it)) {
                faults.add(
                    EVIDENCE,
                    &path,
                    format!("no provider gives {lacking} evidence"),
                    "Add one to execution.yaml",
                );
            }
        }
        for task in &self.tasks {
            for unknown in task
                .claims
                .iter()
                .filter(|name| !self.claims.iter().any(|it| is_named(it, name)))
            {
                faults.add(
                    tasks::FILE,
                    &task.id,
                    format!("there is no claim {unknown}"),
                    "Name a requirement, or a claim of evidence.yaml",
                );
            }
        }
        for (name, provider) in &self.execution.providers {
            let mut fault = |field: &str, problem: &str, mend: &str| {
                faults.add(
                    EXECUTION,
                    format!("$.providers.{name}{field}"),
                    problem,
                    mend,
                )
            };
            if check_name(name).is_err()
                || RESERVED.contains(&name.as_str())
                || ["task-", "verify-"].iter().any(|it| name.starts_with(it))
            {
                fault(
                    "",
                    "this name is reserved or not plain",
                    "Use letters, digits and hyphens",
                );
            }
            let runs = !matches!(
                provider.adapter,
                Adapter::External | Adapter::ContractDigest
            );
            let line =
                shlex::try_join(provider.command.iter().map(String::as_str)).unwrap_or_default();
            if runs && crate::change::shell::cannot_fail(&line) {
                fault(
                    ".command",
                    "the command is missing or cannot fail",
                    "Give the program and its arguments as an array",
                );
            } else if !runs && !provider.command.is_empty() {
                fault(".command", "this adapter runs nothing", "Remove it");
            }
            match (provider.adapter, &provider.report) {
                (Adapter::Playwright | Adapter::Benchmark, None) => fault(
                    ".report",
                    "this adapter reads a report",
                    "Name the JSON file that the command writes",
                ),
                (_, Some(report)) if !is_inside(report) => fault(
                    ".report",
                    "this is outside the workspace",
                    "Give a path from the repository's root",
                ),
                (Adapter::Benchmark, _) if provider.budgets.is_empty() => fault(
                    ".budgets",
                    "nothing is limited",
                    "Give the most that each figure may be",
                ),
                (Adapter::ContractDigest, _)
                    if provider.inputs.is_empty() || provider.repositories.is_empty() =>
                {
                    fault(
                        "",
                        "there is nothing to compare",
                        "Give inputs and repositories",
                    )
                }
                _ => {}
            }
            if let Some(issuer) = &provider.ci
                && (provider.adapter != Adapter::External || ci::public_key(issuer).is_err())
            {
                fault(
                    ".ci",
                    "this needs the external adapter and an Ed25519 public key",
                    "Give the key as PEM, as `openssl pkey -pubout` prints it",
                );
            }
            if provider
                .depends_on
                .iter()
                .any(|it| !providers.contains_key(it))
                || provider
                    .services
                    .iter()
                    .any(|it| !self.execution.services.contains_key(it))
            {
                fault(
                    "",
                    "it needs a provider or service that is not defined",
                    "Correct dependsOn or services",
                );
            }
        }
        for (name, _) in self.execution.services.iter().filter(|(name, it)| {
            it.command.is_empty() || it.ready.is_empty() || check_name(name).is_err()
        }) {
            faults.add(
                EXECUTION,
                format!("$.services.{name}"),
                "a service needs a plain name, command and ready",
                "Give both commands as arrays",
            );
        }
        let needs = providers
            .iter()
            .map(|(name, it)| (name, &it.depends_on[..]));
        faults.ordered(EXECUTION, |_| "$.providers".to_owned(), needs);
    }

    fn check_spec_files(&self, faults: &mut Faults) {
        let under_specs = Vec::from_iter(
            self.files
                .iter()
                .filter(|(path, _)| path.starts_with("specs/")),
        );
        for (path, text) in &under_specs {
            let is_read = path.ends_with("/spec.md") && *path != "specs/spec.md";
            if !is_read
                && (*path == "specs/spec.md"
                    || text.lines().any(|it| {
                        it.starts_with("## ") && it.trim_end().ends_with("ED Requirements")
                    }))
            {
                faults.add(
                    path,
                    "",
                    "a delta in this place would never be merged",
                    "Move it to specs/<capability>/spec.md",
                );
            }
        }
        if self.facts.skips_specs && !under_specs.is_empty() {
            faults.add(
                FACTS,
                "$.skip_specs",
                "the change has files under specs/",
                "Remove the key or the files",
            );
        } else if !self.facts.skips_specs && self.deltas.is_empty() {
            faults.add("specs/", "", "the change has no delta", "Add a requirement, or set skip_specs: true in .openspec.yaml if behaviour stays the same");
        }
    }

    /// The living specs that archiving changes, by their path in the project. None is a deletion.
    /// `locate` says where a spec's present text is.
    pub fn living_specs(
        &self,
        locate: impl Fn(&str) -> anyhow::Result<PathBuf>,
        faults: &mut Faults,
    ) -> anyhow::Result<BTreeMap<String, Option<String>>> {
        let mut specs = BTreeMap::new();
        for (capability, delta) in &self.deltas {
            let path = format!("openspec/specs/{capability}/spec.md");
            let file = locate(&path)?;
            let current = file.exists().then(|| files::read_text(&file)).transpose()?;
            match merge(capability, &self.id, current.as_deref(), delta, faults) {
                Merged::Unchanged => {}
                Merged::Text(text) => drop(specs.insert(path, Some(text))),
                Merged::Emptied { .. } if delta.stated().next().is_some() || delta.is_empty() => {}
                Merged::Emptied {
                    other_text: Some(text),
                } => faults.add(
                    &path,
                    "",
                    format!(
                        "no requirement would be left, and deleting the spec would lose {text:?}"
                    ),
                    "Move that text, or keep a requirement",
                ),
                Merged::Emptied { .. } if self.facts.retires_capabilities && !self.facts.schema.is_empty() => {
                    drop(specs.insert(path, None))
                }
                Merged::Emptied { .. } => faults.add(
                    &path,
                    "",
                    "no requirement would be left",
                    "To delete the spec, set retire_capabilities: true beside schema in .openspec.yaml",
                ),
            }
        }
        Ok(specs)
    }

    /// Warns of each requirement that another open change touches too.
    pub fn warn_of_rivals(&self, project: &Project, faults: &mut Faults) -> anyhow::Result<()> {
        for other in project.open_changes()?.iter().filter(|it| **it != self.id) {
            let theirs = deltas_in(
                &read_folder(&project.folder(other)).unwrap_or_default(),
                &mut Faults::default(),
            );
            for (capability, delta) in &self.deltas {
                let is_shared = |name: &&String| {
                    theirs
                        .get(capability)
                        .is_some_and(|it| it.names().any(|it| it.eq_ignore_ascii_case(name)))
                };
                for name in delta.names().filter(is_shared) {
                    faults.warn(format!("the open change {other} also touches \"{name}\" in {capability}; whichever lands later must be brought up to date"));
                }
            }
        }
        Ok(())
    }
}
