//! Reads a JSON spec into an outline, and checks it. Pure.

use super::calls::terms;
use super::outline::{Check, Item, Outline, Phase};
use crate::change::faults::Faults;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Of the journal entries that Foundation writes.
pub const AUTHOR: &str = "foundation";
pub const SPEC_ROOT: &str = "spec-root";

terms! {
    NodeType { Spec, Phase, Task, Subtask, Group, Verify }
    NodeStatus { Pending, InProgress, Completed, Blocked }
}

#[derive(Default, Deserialize)]
struct Document {
    spec_id: Option<String>,
    generated: Option<String>,
    last_updated: Option<String>,
    #[serde(default)]
    hierarchy: BTreeMap<String, Node>,
    #[serde(default)]
    journal: Vec<Value>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "type")]
    kind: NodeType,
    title: String,
    status: NodeStatus,
    parent: Option<String>,
    children: Vec<String>,
    #[serde(default)]
    dependencies: Dependencies,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dependencies {
    blocked_by: Vec<String>,
    blocks: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    verification_type: Check,
    command: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Document {
    /// Only sound once each child is known to have one parent and the root none, which rules out cycles.
    fn leaves<'a>(&'a self, id: &'a String) -> Vec<&'a String> {
        let (mut leaves, mut waiting) = (Vec::new(), vec![id]);
        while let Some(id) = waiting.pop() {
            let node = &self.hierarchy[id];
            waiting.extend(node.children.iter().rev());
            leaves.extend(
                (node.children.is_empty()
                    && node.kind > NodeType::Phase
                    && node.kind != NodeType::Group)
                    .then_some(id),
            );
        }
        leaves
    }

    /// A node and those above it.
    fn line<'a>(&'a self, id: &'a String) -> impl Iterator<Item = &'a String> {
        std::iter::successors(Some(id), |id| self.hierarchy.get(*id)?.parent.as_ref())
            .take(self.hierarchy.len() + 1)
    }

    fn check(&self, file: &str, spec_id: &str, faults: &mut Faults) {
        if self.spec_id.as_deref() != Some(spec_id) {
            faults.add(
                file,
                "$.spec_id",
                "this is not the file's name",
                format!("Use \"{spec_id}\""),
            );
        }
        for (name, _) in [
            ("generated", &self.generated),
            ("last_updated", &self.last_updated),
        ]
        .into_iter()
        .filter(|it| it.1.is_none())
        {
            faults.add(
                file,
                format!("$.{name}"),
                "this is missing",
                "Give a time in ISO 8601",
            );
        }
        if !faults.errors.is_empty() {
            return;
        }
        if self
            .hierarchy
            .get(SPEC_ROOT)
            .is_none_or(|it| it.parent.is_some() || it.children.is_empty())
        {
            faults.add(
                file,
                "$.hierarchy.spec-root",
                "there is no root with phases",
                "Add it, with no parent and the phases as its children",
            );
        }
        for (id, node) in &self.hierarchy {
            let mut fault = |field: &str, problem: String| {
                faults.add(
                    file,
                    format!("$.hierarchy.{id}.{field}"),
                    problem,
                    "Make the ids, parents and children agree",
                )
            };
            let listings = node
                .parent
                .as_ref()
                .and_then(|it| self.hierarchy.get(it))
                .map_or(0, |parent| {
                    parent.children.iter().filter(|it| *it == id).count()
                });
            if id != SPEC_ROOT
                && (listings != 1 || self.line(id).last().is_none_or(|it| it != SPEC_ROOT))
            {
                fault(
                    "parent",
                    "the node is not listed exactly once under spec-root".to_owned(),
                );
            } else if (node.kind == NodeType::Phase) != (node.parent.as_deref() == Some(SPEC_ROOT))
            {
                fault(
                    "type",
                    "the root's children are the phases, and nothing else is".to_owned(),
                );
            }
            for child in node.children.iter().filter(|it| {
                self.hierarchy
                    .get(*it)
                    .is_none_or(|child| child.parent.as_ref() != Some(id))
            }) {
                fault(
                    "children",
                    format!("{child} is missing, or has another parent"),
                );
            }
            for other in node
                .dependencies
                .blocked_by
                .iter()
                .chain(&node.dependencies.blocks)
                .filter(|it| !self.hierarchy.contains_key(*it))
            {
                fault("dependencies", format!("there is no node {other}"));
            }
        }
    }

    fn item(
        &self,
        id: &String,
        blockers: &BTreeMap<&String, Vec<&String>>,
        usual_command: Option<&str>,
    ) -> Item {
        let node = &self.hierarchy[id];
        let check = (node.kind == NodeType::Verify).then_some(node.metadata.verification_type);
        let command = node
            .metadata
            .command
            .as_deref()
            .filter(|it| !it.trim().is_empty());
        let depends: BTreeSet<&String> = self
            .line(id)
            .filter_map(|it| blockers.get(it))
            .flatten()
            .flat_map(|it| self.leaves(it))
            .collect();
        let parents = self
            .line(id)
            .skip(1)
            .map(|it| &self.hierarchy[it])
            .filter(|it| it.kind > NodeType::Phase);
        let parents = Vec::from_iter(
            parents.map(|it| json!({"title": it.title, "metadata": it.metadata.rest})),
        );
        let mut metadata = node.metadata.rest.clone();
        metadata.extend((!parents.is_empty()).then(|| ("part_of".to_owned(), parents.into())));
        Item {
            id: id.clone(),
            title: node.title.clone(),
            command: command
                .or(usual_command.filter(|_| check == Some(Check::RunTests)))
                .filter(|_| check.is_some_and(|it| it != Check::Fidelity))
                .map(str::to_owned),
            check,
            metadata,
            depends: depends.into_iter().cloned().collect(),
            is_blocked: self
                .line(id)
                .any(|it| self.hierarchy[it].status == NodeStatus::Blocked),
        }
    }
}

pub fn journaled(journal: &[Value]) -> BTreeSet<String> {
    journal
        .iter()
        .filter(|it| it["author"] == AUTHOR)
        .filter_map(|it| Some(it["task_id"].as_str()?.to_owned()))
        .collect()
}

impl Outline {
    /// `usual_command` serves a `run-tests` node that names none.
    pub fn of_spec(
        file: &str,
        spec_id: &str,
        value: Value,
        usual_command: Option<&str>,
        faults: &mut Faults,
    ) -> Self {
        let document: Document = faults.typed(file, value);
        document.check(file, spec_id, faults);
        if !faults.errors.is_empty() {
            return Self::default();
        }
        let mut blockers: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
        for (id, node) in &document.hierarchy {
            blockers
                .entry(id)
                .or_default()
                .extend(&node.dependencies.blocked_by);
            node.dependencies
                .blocks
                .iter()
                .for_each(|blocked| blockers.entry(blocked).or_default().push(id));
        }
        let phase = |id: &String| {
            let mut items = Vec::from_iter(
                document
                    .leaves(id)
                    .into_iter()
                    .map(|it| document.item(it, &blockers, usual_command)),
            );
            items.sort_by_key(|it| it.check.is_some());
            Phase {
                id: id.clone(),
                title: document.hierarchy[id].title.clone(),
                metadata: document.hierarchy[id].metadata.rest.clone(),
                items,
            }
        };
        let root = &document.hierarchy[SPEC_ROOT];
        let mut outline = Self {
            title: root.title.clone(),
            phases: root.children.iter().map(phase).collect(),
            ..Self::default()
        };
        let steps = outline.items().map(|it| &it.id).chain(&root.children);
        outline.marked = steps
            .filter(|it| document.hierarchy[*it].status == NodeStatus::Completed)
            .cloned()
            .collect();
        outline.journaled = journaled(&document.journal);
        outline.check(file, faults);
        // Earlier phases come first anyway.
        for phase in &mut outline.phases {
            let members: BTreeSet<String> = phase.items.iter().map(|it| it.id.clone()).collect();
            phase
                .items
                .iter_mut()
                .for_each(|it| it.depends.retain(|id| members.contains(id)));
        }
        outline
    }

    fn check(&self, file: &str, faults: &mut Faults) {
        let mut so_far = BTreeSet::new();
        for phase in &self.phases {
            so_far.extend(phase.items.iter().map(|it| &it.id));
            for item in &phase.items {
                let path = format!("$.hierarchy.{}", item.id);
                if let Some(later) = item.depends.iter().find(|it| !so_far.contains(it)) {
                    faults.add(
                        file,
                        &path,
                        format!("it waits for {later}, which is in a later phase"),
                        "Move one of them",
                    );
                }
                if item.check == Some(Check::RunTests) && item.command.is_none() {
                    faults.add(
                        file,
                        format!("{path}.metadata.command"),
                        "there is no command to run",
                        "Give one, or use the verification_type manual",
                    );
                }
            }
            let needs = phase.items.iter().map(|it| (&it.id, &it.depends[..]));
            faults.ordered(file, |id| format!("$.hierarchy.{id}.dependencies"), needs);
        }
    }
}
