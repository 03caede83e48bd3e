//! A change's folder, read into tasks, deltas, claims and providers.

mod approval;
mod check;
pub mod compile;
pub mod documents;
pub mod draft;
pub mod routing;
pub mod tasks;

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;

use self::documents::*;
use self::tasks::Task;
use super::faults::Faults;
use super::openspec::{Delta, Requirement, markdown};
use super::project::Project;
use super::slug;
use crate::{crypto, files};

/// Text by its path in the folder, with Unix line ends. Any other file stands as its digest.
pub type Folder = BTreeMap<String, String>;

pub struct Plan {
    pub id: String,
    pub files: Folder,
    pub facts: Facts,
    pub title: String,
    pub why: String,
    pub summary: String,
    pub tasks: Vec<Task>,
    /// By capability.
    pub deltas: BTreeMap<String, Delta>,
    pub claims: Vec<Claim>,
    pub execution: Execution,
    /// In the order in which they land.
    pub scopes: Vec<Scope>,
    pub decisions: Vec<Decision>,
    pub handoffs: Vec<Handoff>,
}

pub fn read_folder(folder: &Path) -> anyhow::Result<Folder> {
    let mut found = Folder::new();
    for entry in walkdir::WalkDir::new(folder).min_depth(1) {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        anyhow::ensure!(
            !entry.path_is_symlink(),
            "{} is a symbolic link; a change's folder may hold only files",
            path.display()
        );
        if entry.file_type().is_dir() || (files::is_hidden(&name) && name != FACTS) {
            continue;
        }
        let text = match name.ends_with(".md") || name.ends_with(".yaml") {
            true => files::read_text(path)?
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
            false => crypto::sha256_hex(std::fs::read(path)?),
        };
        found.insert(
            path.strip_prefix(folder)?.to_string_lossy().into_owned(),
            text,
        );
    }
    Ok(found)
}

fn document<T: DeserializeOwned + Default>(files: &Folder, name: &str, faults: &mut Faults) -> T {
    files
        .get(name)
        .map(|text| faults.read(name, text))
        .unwrap_or_default()
}

pub fn deltas_in(files: &Folder, faults: &mut Faults) -> BTreeMap<String, Delta> {
    let read = |(path, text): (&String, &String)| {
        let capability = path
            .strip_prefix("specs/")?
            .strip_suffix("/spec.md")
            .filter(|_| !path.contains("/."))?;
        Some((capability.to_owned(), Delta::read(path, text, faults)))
    };
    files.iter().filter_map(read).collect()
}

/// One claim for each scenario. Those that share a name are numbered.
fn claims_of(requirement: &Requirement, capabilities: &[String]) -> Vec<Claim> {
    let mut seen: BTreeMap<String, usize> = BTreeMap::new();
    let claim = |(name, steps): (String, String)| {
        let count = seen
            .entry(slug(&name))
            .and_modify(|it| *it += 1)
            .or_insert(1);
        let number = if *count > 1 {
            format!(".{count}")
        } else {
            String::new()
        };
        Claim {
            id: format!("{}.{}{number}", slug(&requirement.name), slug(&name)),
            scenario: markdown::inline(&steps.replace("- **", "").replace("**", "")),
            impact: Impact::Low,
            capabilities: capabilities.to_vec(),
        }
    };
    requirement.scenarios().into_iter().map(claim).collect()
}

fn usual_capability<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> String {
    let is_tested = tasks.into_iter().any(Task::is_tested);
    if is_tested { "test" } else { "static-analysis" }.to_owned()
}

/// For tasks that name no command, as OpenSpec's own do not.
pub fn usual_test_command(folder: &Path) -> Option<&'static str> {
    let known = [
        ("Cargo.toml", "cargo test"),
        ("package.json", "npm test"),
        ("go.mod", "go test ./..."),
        ("pyproject.toml", "python3 -m pytest"),
        ("setup.py", "python3 -m pytest"),
    ];
    known
        .into_iter()
        .find(|(file, _)| folder.join(file).exists())
        .map(|it| it.1)
}

impl Plan {
    pub fn read(project: &Project, id: &str, files: Folder, faults: &mut Faults) -> Self {
        let text = |name: &str| files.get(name).map_or("", String::as_str);
        let execution: Execution = document(&files, EXECUTION, faults);
        let mut tasks = Vec::from_iter(
            tasks::read(text(tasks::FILE), faults)
                .into_iter()
                .map(|it| it.task),
        );
        let ids: BTreeMap<String, String> = tasks
            .iter()
            .filter_map(|it| Some((it.key.clone()?, it.id.clone())))
            .collect();
        for task in &mut tasks {
            task.depends = task
                .depends
                .iter()
                .map(|name| ids.get(name).unwrap_or(name).clone())
                .collect();
            if task.verify.is_empty() {
                let provider = execution.providers.values().find(|it| {
                    it.capability == "test"
                        && it.repository == task.repository
                        && !it.command.is_empty()
                });
                let configured = provider
                    .and_then(|it| shlex::try_join(it.command.iter().map(String::as_str)).ok());
                let usual = || {
                    Some(
                        usual_test_command(&project.repository(&task.repository).ok()?.path)?
                            .to_owned(),
                    )
                };
                task.verify = configured.or_else(usual).unwrap_or_default();
            }
        }
        let deltas = deltas_in(&files, faults);
        let mut claims = document::<Evidence>(&files, EVIDENCE, faults).claims;
        if claims.is_empty() {
            claims = deltas
                .values()
                .flat_map(Delta::stated)
                .flat_map(|it| claims_of(it, &[usual_capability(&tasks)]))
                .collect();
        }
        let mut scopes = document::<Scopes>(&files, REPOSITORIES, faults).repositories;
        scopes.extend(scopes.is_empty().then(Scope::default));
        let needs = scopes.iter().map(|it| (&it.id, &it.depends_on[..]));
        if let Some(order) = faults.ordered(REPOSITORIES, |_| "$.repositories".to_owned(), needs) {
            scopes = order
                .iter()
                .filter_map(|id| scopes.iter().find(|it| it.id == **id).cloned())
                .collect();
        }
        let proposal = markdown::without_comments(text(PROPOSAL));
        let heading = markdown::lines(&proposal)
            .iter()
            .find_map(|it| it.heading().filter(|it| it.0 == 1))
            .map(|(_, title)| {
                ["Change:", "Proposal:"]
                    .iter()
                    .find_map(|label| markdown::after_label(title, label))
                    .unwrap_or(title)
                    .trim_start_matches('\\')
            });
        Self {
            id: id.to_owned(),
            facts: document(&files, FACTS, faults),
            title: heading
                .filter(|it| !it.is_empty() && *it != "Proposal")
                .map_or_else(|| id.replace('-', " "), str::to_owned),
            why: markdown::section(&proposal, "Why").unwrap_or_default(),
            summary: markdown::section(&proposal, "What Changes").unwrap_or_default(),
            decisions: document::<Decisions>(&files, GROUNDING, faults).decisions,
            handoffs: document::<Handoffs>(&files, HANDOFFS, faults).handoffs,
            tasks,
            deltas,
            claims,
            execution,
            scopes,
            files,
        }
    }

    pub fn task(&self, id: &str) -> anyhow::Result<&Task> {
        let found = self.tasks.iter().find(|it| it.id == id);
        found.ok_or_else(|| anyhow::anyhow!("{} has no task {id}", self.id))
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.deltas.values().flat_map(Delta::stated)
    }

    /// The kinds of evidence that its claims call for.
    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.claims
            .iter()
            .flat_map(|it| &it.capabilities)
            .map(String::as_str)
    }

    /// All claims, if the task names none. A requirement's name stands for the claims of its scenarios.
    pub fn claims_for<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().filter(|claim| {
            task.claims.is_empty() || task.claims.iter().any(|name| is_named(claim, name))
        })
    }

    /// The provider that a task's verify command stands for. Tasks with one command share it.
    pub fn verifier(&self, task: &Task) -> (String, Provider) {
        let mut alike = self
            .tasks
            .iter()
            .filter(|it| (&it.repository, &it.verify) == (&task.repository, &task.verify));
        let provider = Provider {
            capability: usual_capability(alike.clone()),
            command: super::shell::words(&task.verify),
            repository: task.repository.clone(),
            repositories: self.scopes.iter().map(|it| it.id.clone()).collect(),
            ..Provider::default()
        };
        (
            format!("verify-{}", alike.next().unwrap_or(task).id),
            provider,
        )
    }

    /// Those of `execution.yaml`, and the verify commands of each capability that it gives no command for.
    pub fn providers(&self) -> BTreeMap<String, Provider> {
        let declared = &self.execution.providers;
        let is_replaced = |verifier: &Provider| {
            declared.values().any(|it| {
                (&it.capability, &it.repository) == (&verifier.capability, &verifier.repository)
                    && !it.command.is_empty()
            })
        };
        let verifiers = self
            .tasks
            .iter()
            .map(|it| self.verifier(it))
            .filter(|(_, it)| !is_replaced(it));
        verifiers.chain(declared.clone()).collect()
    }

    /// Each decision as a sentence: those of the ledger, and those under a design's Decisions heading.
    pub fn decided(&self) -> Vec<String> {
        let design = self
            .files
            .get(DESIGN)
            .filter(|it| !it.starts_with(routing::COMPILED_DESIGN));
        let written = design
            .and_then(|it| markdown::section(&markdown::without_comments(it), "Decisions"))
            .unwrap_or_default();
        let lines = markdown::lines(&written);
        let has_headings = lines.iter().any(|it| it.heading().is_some());
        let entries = markdown::runs(&lines, |it| {
            if has_headings {
                it.heading().is_some()
            } else {
                it.text.starts_with("- ")
            }
        });
        let entries = entries
            .map(|run| {
                markdown::joined(run)
                    .trim_start_matches(['#', '-', ' '])
                    .to_owned()
            })
            .filter(|it| !it.is_empty());
        self.decisions
            .iter()
            .map(|it| format!("{}. Why: {}", it.decision.trim_end_matches('.'), it.why))
            .chain(entries)
            .collect()
    }
}

fn is_named(claim: &Claim, name: &str) -> bool {
    claim.id == name
        || claim
            .id
            .split_once('.')
            .is_some_and(|(requirement, _)| requirement == slug(name))
}
