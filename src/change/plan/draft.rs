//! What an author hands in to start, revise or amend a change.

use std::collections::BTreeSet;

use super::documents::{
    Coupling, Decision, Execution, Handoff, Impact, Scope, Signal, Size, WorkType,
};
use crate::change::faults::Faults;
use crate::change::openspec::Requirement;
use crate::change::policy::{Tier, sections, words};

pub const TEMPLATE: &str = include_str!("../../../templates/change/draft.json");

words! {
    Operation { Added, Modified, Removed, Renamed }
}

sections! {
    Draft {
        id: Option<String>,
        title: Option<String>,
        intent: String,
        work_type: Option<WorkType>,
        impact: Impact,
        coupling: Coupling,
        size: Option<Size>,
        risk_signals: BTreeSet<Signal>,
        security_triggers: Vec<String>,
        open_questions: Option<Vec<String>>,
        /// The living spec of requirements that name none.
        capability: Option<String>,
        /// For a capability that is new.
        purpose: Option<String>,
        requirements: Vec<DraftRequirement>,
        tasks: Vec<DraftTask>,
        design: Option<String>,
        decisions: Vec<Decision>,
        execution: Option<Execution>,
        repositories: Vec<Scope>,
        handoffs: Vec<Handoff>,
        retire_capabilities: bool,
        remove_requirements: Vec<String>,
        remove_tasks: Vec<String>,
    }
    DraftRequirement {
        operation: Operation = Operation::Added,
        name: Option<String>,
        capability: Option<String>,
        description: String,
        scenarios: Vec<Scenario>,
        /// The capabilities of evidence that its claims need.
        evidence: Vec<String>,
        /// The name before a rename.
        from: String,
        reason: String,
        migration: String,
    }
    Scenario { name: Option<String>, given: String, when: String, then: String }
    DraftTask {
        id: Option<String>,
        key: Option<String>,
        outcome: String,
        verify: String,
        paths: Vec<String>,
        kind: Option<String>,
        repo: Option<String>,
        model: Option<Tier>,
        depends: Vec<String>,
        claims: Vec<String>,
        resources: Vec<String>,
    }
}

impl Draft {
    /// An amendment gives only what changes, so `is_whole` is false for it.
    pub fn check(&self, file: &str, is_whole: bool, faults: &mut Faults) {
        let mut need = |path: String, is_there: bool, mend: &str| {
            if !is_there && !faults.has(file, &path) {
                faults.add(file, path, "this is missing or empty", mend);
            }
        };
        let has = |text: &str| !text.trim().is_empty();
        if is_whole {
            let keeps_behaviour =
                self.work_type.unwrap_or_default().task_kind() != "implementation";
            need(
                "$.intent".into(),
                has(&self.intent),
                "Say what should change, and why",
            );
            need(
                "$.requirements".into(),
                keeps_behaviour || !self.requirements.is_empty(),
                "Add one, or set workType to docs, chore, test or refactor",
            );
            need(
                "$.tasks".into(),
                !self.tasks.is_empty(),
                "Add {outcome, verify, paths}",
            );
        }
        for (at, requirement) in self.requirements.iter().enumerate() {
            let path = |field: &str| format!("$.requirements[{at}].{field}");
            let is_added = requirement.operation == Operation::Added;
            need(
                path("name"),
                requirement.name.as_deref().map_or(is_added, has),
                "Give the requirement's name, as the living spec will have it",
            );
            match requirement.operation {
                Operation::Renamed => need(
                    path("from"),
                    has(&requirement.from),
                    "Give the present name",
                ),
                Operation::Removed => {
                    need(path("reason"), has(&requirement.reason), "Say why it goes");
                    need(
                        path("migration"),
                        has(&requirement.migration),
                        "Say what its users should do",
                    );
                }
                Operation::Added | Operation::Modified => {
                    need(
                        path("description"),
                        has(&requirement.description),
                        "Say what the system SHALL do",
                    );
                    need(
                        path("scenarios"),
                        !requirement.scenarios.is_empty(),
                        "Add {when, then}",
                    );
                }
            }
            for (at, scenario) in requirement.scenarios.iter().enumerate() {
                need(
                    path(&format!("scenarios[{at}].when")),
                    has(&scenario.when),
                    "Say what happens",
                );
                need(
                    path(&format!("scenarios[{at}].then")),
                    has(&scenario.then),
                    "Say what must follow",
                );
            }
        }
        // An amendment keeps the fields that it leaves out of a task that it names.
        for (at, task) in self
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, it)| is_whole || it.id.is_none())
        {
            let path = |field: &str| format!("$.tasks[{at}].{field}");
            need(
                path("outcome"),
                has(&task.outcome),
                "Say what is true once it is done",
            );
            need(
                path("verify"),
                has(&task.verify),
                "Give a command that fails until it is done",
            );
            need(
                path("paths"),
                !task.paths.is_empty(),
                "List the files, folders or globs that it changes",
            );
        }
        for (at, requirement) in self.requirements.iter().enumerate() {
            if has(&requirement.description) && !Requirement::is_normative(&requirement.description)
            {
                faults.add(
                    file,
                    format!("$.requirements[{at}].description"),
                    "it says neither SHALL nor MUST",
                    "Write it as \"The system SHALL ...\"",
                );
            }
        }
    }
}
