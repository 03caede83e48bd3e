//! Writes a draft into a change's folder. Starting, revising and amending differ only in what the folder holds first.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::documents::*;
use super::draft::{Draft, DraftRequirement, Operation};
use super::routing::{COMPILED_DESIGN, Route};
use super::tasks::{self, Task};
use super::{Folder, Plan, claims_of, is_named, usual_capability};
use crate::change::faults::Faults;
use crate::change::openspec::markdown::inline;
use crate::change::openspec::{Delta, Rename, Requirement};
use crate::change::project::Project;
use crate::change::{check_name, pretty, slug};

/// The first sentence, cut at a word if it is long.
pub fn headline(text: &str) -> String {
    let text = inline(text);
    let sentence = text
        .split_once(". ")
        .map_or(text.as_str(), |it| it.0)
        .trim_end_matches('.');
    let short = crate::text::size::prefix(sentence, 80);
    if short.len() < sentence.len() {
        short.rsplit_once(' ').map_or(short, |it| it.0)
    } else {
        short
    }
    .to_owned()
}

impl DraftRequirement {
    fn compiled(&self) -> Requirement {
        let name = self
            .name
            .as_deref()
            .map_or_else(|| headline(&self.description), inline);
        let mut block = format!("### Requirement: {name}\n");
        if self.operation == Operation::Removed {
            block += &format!(
                "**Reason**: {}\n**Migration**: {}",
                inline(&self.reason),
                inline(&self.migration)
            );
            return Requirement { name, block };
        }
        block += &inline(&self.description);
        for scenario in &self.scenarios {
            block += &format!(
                "\n\n#### Scenario: {}",
                scenario
                    .name
                    .as_deref()
                    .map_or_else(|| headline(&scenario.when), inline)
            );
            for (step, text) in [
                ("GIVEN", &scenario.given),
                ("WHEN", &scenario.when),
                ("THEN", &scenario.then),
            ] {
                block
                    .extend((!text.is_empty()).then(|| format!("\n- **{step}** {}", inline(text))));
            }
        }
        Requirement { name, block }
    }
}

fn given_or<T: Default + PartialEq>(given: T, kept: T) -> T {
    if given == T::default() { kept } else { given }
}

/// Takes a requirement out of a delta, and says whether it was there.
fn withdraw(delta: &mut Delta, name: &str) -> bool {
    let before = delta.names().count();
    for list in [&mut delta.added, &mut delta.modified, &mut delta.removed] {
        list.retain(|it| it.name != name);
    }
    delta.names().count() < before
}

pub struct Compiler<'a> {
    pub project: &'a Project,
    pub draft: &'a Draft,
    /// The draft's name in faults.
    pub source: &'a str,
    pub faults: &'a mut Faults,
}

impl Compiler<'_> {
    /// Replaces the requirements and tasks of `former`, and keeps what the draft does not speak of.
    pub fn revise(&mut self, former: &Plan) -> Folder {
        let is_compiled = |name: &str, text: &str| {
            name.starts_with("specs/")
                || [tasks::FILE, EVIDENCE, GROUNDING].contains(&name)
                || text.starts_with(COMPILED_DESIGN)
        };
        let mut files = former.files.clone();
        files.retain(|name, text| !is_compiled(name, text));
        let emptied = Plan::read(self.project, &former.id, files, &mut Faults::default());
        self.write(emptied, &former.tasks)
    }

    pub fn amend(&mut self, former: &Plan) -> Folder {
        self.write(
            Plan::read(
                self.project,
                &former.id,
                former.files.clone(),
                &mut Faults::default(),
            ),
            &former.tasks,
        )
    }

    fn write(&mut self, mut plan: Plan, former_tasks: &[Task]) -> Folder {
        let (draft, facts) = (self.draft, &mut plan.facts);
        facts.work_type = draft.work_type.unwrap_or(facts.work_type);
        facts.size = draft.size.unwrap_or(facts.size);
        facts.impact = facts.impact.max(draft.impact);
        facts.coupling = facts.coupling.max(draft.coupling);
        facts.risk_signals.extend(&draft.risk_signals);
        facts
            .security_triggers
            .retain(|it| !draft.security_triggers.contains(it));
        facts
            .security_triggers
            .extend(draft.security_triggers.clone());
        facts.open_questions = draft
            .open_questions
            .clone()
            .unwrap_or(facts.open_questions.clone());
        facts.retires_capabilities |= draft.retire_capabilities;
        self.write_tasks(&mut plan, former_tasks);
        self.write_requirements(&mut plan);
        self.write_documents(&mut plan);

        plan.facts.skips_specs = plan.deltas.is_empty()
            && (plan.facts.skips_specs || plan.facts.work_type.task_kind() != "implementation");
        let mut compiled = Plan::read(self.project, &plan.id, plan.files, &mut Faults::default());
        compiled.facts = plan.facts;
        let lane = Route::of(&compiled, &self.project.policy, &self.project.root, &[]).lane;
        if lane == Lane::Standard
            && compiled
                .files
                .get(DESIGN)
                .is_none_or(|it| it.starts_with(COMPILED_DESIGN))
        {
            let decisions: String = compiled
                .decided()
                .iter()
                .map(|it| format!("- {}\n", inline(it)))
                .collect();
            let design = format!(
                "{COMPILED_DESIGN}\n# Design\n\n## Context\n\n{}\n\n## Decisions\n\n{decisions}",
                compiled.why
            );
            compiled.files.insert(DESIGN.to_owned(), design);
        }
        compiled.facts.lane = Some(lane);
        write_facts(compiled)
    }

    fn write_tasks(&mut self, plan: &mut Plan, former: &[Task]) {
        let text = plan
            .files
            .get(tasks::FILE)
            .map_or("# Tasks\n\n", String::as_str);
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        let replace = |lines: &mut Vec<String>, id: &str, with: Option<String>| {
            let found = tasks::read(&lines.join("\n"), &mut Faults::default())
                .into_iter()
                .find(|it| it.task.id == id);
            lines.splice(
                found
                    .as_ref()
                    .map_or(lines.len()..lines.len(), |it| it.lines.clone()),
                with,
            );
            found.is_some()
        };
        let numbers = former
            .iter()
            .filter_map(|it| it.id.strip_prefix('T')?.parse().ok());
        plan.facts.last_task = numbers.fold(plan.facts.last_task, usize::max);
        let mut written: Vec<String> = Vec::new();
        for (at, given) in self.draft.tasks.iter().enumerate() {
            let outcome = inline(&given.outcome);
            let is_same = |it: &&Task| {
                given.id.as_ref() == Some(&it.id)
                    || (given.key.is_some() && given.key == it.key)
                    || (given.id.is_none() && outcome == it.outcome)
            };
            let id = former
                .iter()
                .filter(|it| !written.contains(&it.id))
                .find(is_same)
                .map(|it| it.id.clone())
                .unwrap_or_else(|| {
                    plan.facts.last_task += 1;
                    format!("T{:03}", plan.facts.last_task)
                });
            if given.id.as_ref().is_some_and(|it| *it != id) {
                self.faults.add(
                    self.source,
                    format!("$.tasks[{at}].id"),
                    "the change has no such task",
                    "Leave the id out, and use key for a name of your own",
                );
            }
            let usual = Task {
                repository: tasks::ROOT.to_owned(),
                kind: plan.facts.work_type.task_kind().to_owned(),
                ..Task::default()
            };
            let kept = plan
                .tasks
                .iter()
                .find(|it| given.id.as_ref() == Some(&it.id))
                .cloned()
                .unwrap_or(usual);
            let claims = given
                .claims
                .iter()
                .map(|it| {
                    if it.contains('.') {
                        it.clone()
                    } else {
                        slug(it)
                    }
                })
                .collect();
            let task = Task {
                id,
                outcome: given_or(outcome, kept.outcome),
                verify: given_or(given.verify.trim().to_owned(), kept.verify),
                key: given.key.clone().or(kept.key),
                repository: given.repo.clone().unwrap_or(kept.repository),
                kind: given.kind.clone().unwrap_or(kept.kind),
                model: given.model.or(kept.model),
                depends: given_or(given.depends.clone(), kept.depends),
                paths: given_or(given.paths.clone(), kept.paths),
                claims: given_or(claims, kept.claims),
                resources: given_or(given.resources.clone(), kept.resources),
                is_ticked: false,
            };
            if tasks::read(&task.render(), &mut Faults::default())
                .first()
                .is_none_or(|it| it.task != task && !task.verify.is_empty())
            {
                self.faults.add(
                    self.source,
                    format!("$.tasks[{at}]"),
                    "it does not fit on a line of tasks.md",
                    "Remove line breaks from verify, tags from outcome, and commas from list items",
                );
            }
            replace(&mut lines, &task.id, Some(task.render()));
            written.push(task.id);
        }
        for (at, id) in self.draft.remove_tasks.iter().enumerate() {
            if !replace(&mut lines, id, None) {
                self.faults.add(
                    self.source,
                    format!("$.removeTasks[{at}]"),
                    format!("there is no task {id}"),
                    "Give its id",
                );
            }
        }
        let text = lines.join("\n") + "\n";
        plan.tasks = tasks::read(&text, &mut Faults::default())
            .into_iter()
            .map(|it| it.task)
            .collect();
        plan.files.insert(tasks::FILE.to_owned(), text);
    }

    fn write_requirements(&mut self, plan: &mut Plan) {
        let (draft, before, former_claims) = (self.draft, plan.deltas.clone(), plan.claims.clone());
        for (at, name) in draft.remove_requirements.iter().enumerate() {
            let count =
                |deltas: &BTreeMap<String, Delta>| deltas.values().flat_map(Delta::names).count();
            let names = count(&plan.deltas);
            for delta in plan.deltas.values_mut() {
                withdraw(delta, name);
                delta.renamed.retain(|it| it.to != *name);
            }
            if count(&plan.deltas) == names {
                self.faults.add(
                    self.source,
                    format!("$.removeRequirements[{at}]"),
                    format!("the change has no requirement \"{name}\""),
                    "Give its name",
                );
            }
        }
        let replaced = draft
            .requirements
            .iter()
            .filter(|it| it.operation != Operation::Renamed)
            .map(|it| it.compiled().name);
        for name in replaced.chain(draft.remove_requirements.clone()) {
            plan.claims.retain(|claim| !is_named(claim, &name));
        }
        let usual = draft
            .capability
            .as_ref()
            .or(before.keys().next())
            .unwrap_or(&plan.id);
        let capability_of =
            |given: &DraftRequirement| given.capability.clone().unwrap_or_else(|| usual.clone());
        for given in draft
            .requirements
            .iter()
            .filter(|it| it.operation != Operation::Renamed)
        {
            plan.deltas
                .get_mut(&capability_of(given))
                .map(|delta| withdraw(delta, &given.compiled().name));
        }
        for (at, given) in draft.requirements.iter().enumerate() {
            let (capability, requirement) = (capability_of(given), given.compiled());
            if let Err(fault) = capability.split('/').try_for_each(check_name) {
                self.faults.add(
                    self.source,
                    format!("$.requirements[{at}].capability"),
                    fault,
                    "Use a name such as http-client",
                );
                continue;
            }
            let is_new = !self
                .project
                .root
                .join(format!("openspec/specs/{capability}/spec.md"))
                .exists();
            let delta = plan.deltas.entry(capability).or_default();
            if is_new && (delta.purpose.is_none() || draft.purpose.is_some()) {
                delta.purpose = Some(inline(draft.purpose.as_ref().unwrap_or(&draft.intent)))
                    .filter(|it| !it.is_empty());
            }
            let former = former_claims
                .iter()
                .find(|it| is_named(it, &requirement.name));
            let evidence = given_or(
                given.evidence.clone(),
                former.map_or_else(
                    || vec![usual_capability(&plan.tasks)],
                    |it| it.capabilities.clone(),
                ),
            );
            match given.operation {
                Operation::Renamed => delta.renamed.push(Rename {
                    from: inline(&given.from),
                    to: requirement.name,
                }),
                Operation::Removed => delta.removed.push(requirement),
                operation => {
                    plan.claims.extend(claims_of(&requirement, &evidence));
                    if operation == Operation::Added {
                        &mut delta.added
                    } else {
                        &mut delta.modified
                    }
                    .push(requirement);
                }
            }
        }
        for (capability, delta) in plan
            .deltas
            .iter()
            .filter(|(capability, delta)| before.get(*capability) != Some(delta))
        {
            let path = format!("specs/{capability}/spec.md");
            match delta.is_empty() {
                true => plan.files.remove(&path),
                false => plan.files.insert(path, delta.render()),
            };
        }
        plan.deltas.retain(|_, delta| !delta.is_empty());
    }

    fn write_documents(&self, plan: &mut Plan) {
        let draft = self.draft;
        if !draft.intent.is_empty() || draft.title.is_some() {
            let why = if draft.intent.is_empty() {
                plan.why.clone()
            } else {
                inline(&draft.intent)
            };
            let kept = plan
                .files
                .contains_key(PROPOSAL)
                .then(|| plan.title.clone());
            let title = draft
                .title
                .as_deref()
                .map(inline)
                .or(kept)
                .unwrap_or_else(|| headline(&why));
            let outcomes: String = plan
                .tasks
                .iter()
                .map(|it| format!("- {}\n", it.outcome))
                .collect();
            plan.files.insert(
                PROPOSAL.to_owned(),
                format!("# {title}\n\n## Why\n\n{why}\n\n## What Changes\n\n{outcomes}"),
            );
        }
        plan.files.extend(
            draft
                .design
                .clone()
                .map(|text| (DESIGN.to_owned(), text + "\n")),
        );
        plan.decisions.retain(|it| {
            draft
                .decisions
                .iter()
                .all(|new| new.decision != it.decision)
        });
        plan.decisions.extend(draft.decisions.clone());
        plan.handoffs
            .retain(|it| draft.handoffs.iter().all(|new| new.id != it.id));
        plan.handoffs.extend(draft.handoffs.clone());
        let documents = [
            (EVIDENCE, true, json!({"version": 2, "claims": plan.claims})),
            (
                GROUNDING,
                !draft.decisions.is_empty(),
                json!({"version": 1, "decisions": plan.decisions}),
            ),
            (
                HANDOFFS,
                !draft.handoffs.is_empty(),
                json!({"version": 1, "handoffs": plan.handoffs}),
            ),
            (
                REPOSITORIES,
                !draft.repositories.is_empty(),
                json!({"version": 1, "repositories": draft.repositories}),
            ),
            (EXECUTION, draft.execution.is_some(), json!(draft.execution)),
        ];
        plan.files.extend(
            documents
                .into_iter()
                .filter(|it| it.1)
                .map(|(name, _, value)| (name.to_owned(), pretty(&without_blanks(value)))),
        );
    }
}

/// Leaves out the fields that say nothing, so that a person can read the file.
pub fn without_blanks(value: impl Serialize) -> Value {
    match json!(value) {
        Value::Object(fields) => {
            let is_blank =
                |value: &Value| [json!(null), json!(false), json!([]), json!({})].contains(value);
            fields
                .into_iter()
                .filter(|(_, it)| !is_blank(it))
                .map(|(name, it)| (name, without_blanks(it)))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}

/// Keeps the keys that only OpenSpec knows.
fn write_facts(mut plan: Plan) -> Folder {
    if plan.facts.schema.is_empty() {
        "spec-driven".clone_into(&mut plan.facts.schema);
    }
    let former = plan
        .files
        .get(FACTS)
        .and_then(|text| Faults::default().parse(FACTS, text))
        .filter(Value::is_object);
    let mut facts =
        former.unwrap_or_else(|| json!({"schema": "", "created": chrono::Utc::now().date_naive()}));
    for (key, value) in json!(plan.facts).as_object().into_iter().flatten() {
        facts[key] = value.clone();
    }
    plan.files.insert(
        FACTS.to_owned(),
        crate::change::yaml(&without_blanks(facts)),
    );
    plan.files
}
