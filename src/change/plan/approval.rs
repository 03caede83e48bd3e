//! What an approval of a plan covers, and which revisions it outlives. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Plan;
use super::documents::{Access, Adapter, EXECUTION, Provider};
use super::tasks::{self, Task};
use crate::change::faults::Faults;
use crate::change::{digest, quality};

fn without_command(provider: &Provider) -> Provider {
    Provider {
        command: Vec::new(),
        ..provider.clone()
    }
}

impl Plan {
    /// The folder without ticks, task paths and provider commands.
    pub fn content_digest(&self) -> String {
        let mut texts: BTreeMap<&str, String> = self
            .files
            .iter()
            .map(|(name, text)| (name.as_str(), text.trim_end().to_owned()))
            .collect();
        let source = self.files.get(tasks::FILE).map_or("", String::as_str);
        let mut lines: Vec<String> = source.lines().map(|it| it.trim_end().to_owned()).collect();
        for entry in tasks::read(source, &mut Faults::default())
            .into_iter()
            .rev()
        {
            lines.splice(
                entry.lines,
                [Task {
                    paths: Vec::new(),
                    ..entry.task
                }
                .render()],
            );
        }
        lines.retain(|it| !it.is_empty());
        texts.insert(tasks::FILE, lines.join("\n"));
        let providers = BTreeMap::from_iter(
            self.execution
                .providers
                .iter()
                .map(|(name, it)| (name, without_command(it))),
        );
        texts.insert(
            EXECUTION,
            json!([providers, self.execution.services]).to_string(),
        );
        digest(&texts)
    }

    pub fn requirement_names(&self) -> BTreeSet<(&String, &String)> {
        self.deltas
            .iter()
            .flat_map(|(capability, delta)| delta.stated().map(move |it| (capability, &it.name)))
            .collect()
    }

    /// Whether this only adds to `former` or rewords it, so that the user need not be asked again.
    pub fn only_adds_to(&self, former: &Self) -> bool {
        let (now, then) = (self.safeguards(), former.safeguards());
        then.iter()
            .all(|(name, count)| now.get(name) >= Some(count))
            && self.liberties().is_subset(&former.liberties())
            && self.facts.size <= former.facts.size
    }

    /// What the user counts on, and how many of each.
    fn safeguards(&self) -> BTreeMap<String, usize> {
        let requirements = self
            .requirement_names()
            .into_iter()
            .map(|it| json!(["requirement", it]));
        let claims = self.claims.iter().flat_map(|claim| {
            claim
                .capabilities
                .iter()
                .map(|it| json!(["claim", claim.id.split('.').next(), it]))
        });
        let tasks = self.tasks.iter().map(|it| {
            json!([
                "task",
                it.repository,
                it.verify,
                it.changes_behaviour(),
                it.is_tested()
            ])
        });
        let providers = self.providers().into_iter().map(|(name, it)| {
            match self.execution.providers.contains_key(&name) {
                true => json!(["provider", without_command(&it)]),
                false => json!(["verifier", it.repository, it.command]),
            }
        });
        let handoffs = self
            .handoffs
            .iter()
            .map(|it| json!(["handoff", it.id, it.timing]));
        let mut counts = BTreeMap::new();
        for safeguard in requirements
            .chain(claims)
            .chain(tasks)
            .chain(providers)
            .chain(handoffs)
            .chain([json!(self.facts.work_type)])
        {
            *counts.entry(safeguard.to_string()).or_default() += 1;
        }
        counts
    }

    /// What lets the change do more, or answer a gate by its own means.
    fn liberties(&self) -> BTreeSet<String> {
        let removals = self.deltas.iter().flat_map(|(capability, delta)| {
            delta
                .removed
                .iter()
                .map(move |it| json!([capability, it.name]))
        });
        let stands_in = |it: &&Provider| {
            it.adapter == Adapter::External
                || [quality::CHANGED, quality::MUTATION].contains(&it.capability.as_str())
        };
        let gates = self
            .execution
            .providers
            .values()
            .filter(stands_in)
            .map(|it| json!(it));
        let repositories = self
            .scopes
            .iter()
            .filter(|it| it.mode == Access::Write)
            .map(|it| json!(it.id));
        removals
            .chain(gates)
            .chain(repositories)
            .map(|it| it.to_string())
            .collect()
    }
}
