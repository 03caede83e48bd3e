//! `tasks.md`: one task to a checkbox, with its tags and verify command.

use std::collections::BTreeMap;

use globset::GlobBuilder;
use serde::Serialize;

use crate::change::faults::{Faults, choice};
use crate::change::openspec::markdown::{self, Line};
use crate::change::policy::Tier;

use crate::change::paths::matcher;
use crate::change::shell::cannot_fail;

pub const FILE: &str = "tasks.md";
pub const ROOT: &str = "root";
const TAGS: [&str; 8] = [
    "key",
    "repo",
    "kind",
    "model",
    "depends",
    "paths",
    "claims",
    "resources",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Task {
    pub id: String,
    pub outcome: String,
    pub verify: String,
    #[serde(skip)]
    pub key: Option<String>,
    pub repository: String,
    /// Also its purpose, when models are routed.
    pub kind: String,
    #[serde(skip)]
    pub model: Option<Tier>,
    #[serde(skip)]
    pub depends: Vec<String>,
    pub paths: Vec<String>,
    #[serde(skip)]
    pub claims: Vec<String>,
    #[serde(skip)]
    pub resources: Vec<String>,
    #[serde(skip)]
    pub is_ticked: bool,
}

/// A task, and the lines of the file that it takes, from 0.
pub struct Entry {
    pub task: Task,
    pub lines: std::ops::Range<usize>,
}

/// The mark between the brackets, and the text after them.
fn checkbox<'a>(line: &Line<'a>) -> Option<(&'a str, &'a str)> {
    let start = line.text.trim_start();
    let numbered = start
        .trim_start_matches(|it: char| it.is_ascii_digit())
        .strip_prefix(['.', ')']);
    let (mark, text) = start
        .strip_prefix(['-', '*', '+'])
        .or(numbered)?
        .trim_start()
        .strip_prefix('[')?
        .split_once(']')?;
    (!line.is_code && mark.trim().chars().count() <= 1 && !text.starts_with(['(', '[']))
        .then_some((mark.trim(), text.trim()))
}

/// Where `text` has `wanted` outside any brackets and braces.
fn outermost(text: &str, wanted: char) -> impl Iterator<Item = usize> {
    let mut depth = 0usize;
    text.char_indices().filter_map(move |(at, it)| {
        let is_found = it == wanted && depth == 0;
        depth =
            (depth + usize::from("[{".contains(it))).saturating_sub(usize::from("]}".contains(it)));
        is_found.then_some(at)
    })
}

fn list(text: &str) -> Vec<String> {
    let mut start = 0;
    let items = outermost(text, ',')
        .chain([text.len()])
        .map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim());
    items
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect()
}

/// The command in the code span after `verify:`, and the text without both.
fn take_verify(text: &str) -> (String, String) {
    let found = text
        .to_ascii_lowercase()
        .match_indices("verify:")
        .find_map(|(at, label)| {
            let span = text[at + label.len()..].trim_start();
            let code = span.trim_start_matches('`');
            let marks = Some(&span[..span.len() - code.len()]).filter(|it| !it.is_empty())?;
            let (command, after) = code.split_once(marks)?;
            Some((
                command.trim().to_owned(),
                format!(
                    "{}{after}",
                    text[..at]
                        .trim_end_matches(|it: char| it.is_whitespace() || "—–-".contains(it))
                ),
            ))
        });
    found.unwrap_or_else(|| (String::new(), text.to_owned()))
}

fn parse(text: &str, position: usize, place: &str, faults: &mut Faults) -> Task {
    let (verify, mut text) = take_verify(text);
    let mut tags: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for tag in TAGS {
        while let Some(start) = text.find(&format!("[{tag}:")) {
            let from = start + tag.len() + 2;
            let Some(length) = outermost(&text[from..], ']').next() else {
                faults.add(FILE, place, format!("[{tag}: is never closed"), "Add ]");
                break;
            };
            tags.entry(tag)
                .or_default()
                .extend(list(&text[from..from + length]));
            text.replace_range(start..=from + length, "");
        }
    }
    let mut words: Vec<&str> = text.split_whitespace().collect();
    let id = words
        .first()
        .map_or("", |it| it.trim_matches(['*', ':', '.']));
    let number = id.strip_prefix('T').unwrap_or(id);
    let is_id = number.starts_with(|it: char| it.is_ascii_digit())
        && number
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '.');
    words.drain(..usize::from(is_id));
    let mut all = |tag: &str| tags.remove(tag).unwrap_or_default();
    Task {
        id: if is_id {
            id.to_owned()
        } else {
            format!("item-{position}")
        },
        outcome: words.join(" "),
        verify,
        key: all("key").pop(),
        repository: all("repo").pop().unwrap_or_else(|| ROOT.to_owned()),
        kind: all("kind")
            .pop()
            .unwrap_or_else(|| "implementation".to_owned()),
        model: all("model").pop().and_then(|it| {
            choice(&it)
                .inspect_err(|fault| faults.add(FILE, place, fault, "Correct [model:]"))
                .ok()
        }),
        depends: all("depends"),
        paths: all("paths"),
        claims: all("claims"),
        resources: all("resources"),
        is_ticked: false,
    }
}

pub fn read(text: &str, faults: &mut Faults) -> Vec<Entry> {
    let lines = markdown::lines(text);
    let is_wrapped = |line: &Line| {
        !line.is_code
            && line.text.starts_with([' ', '\t'])
            && !line.text.trim().is_empty()
            && checkbox(line).is_none()
    };
    let items = markdown::runs(&lines, |line| !is_wrapped(line))
        .filter_map(|run| Some((checkbox(&run[0])?, run)));
    let entry = |(((mark, first), run), position): (((&str, &str), &[Line]), usize)| {
        let text = run[1..]
            .iter()
            .fold(first.to_owned(), |text, line| text + " " + line.text.trim());
        let task = parse(&text, position, &format!("line {}", run[0].number), faults);
        Entry {
            task: Task {
                is_ticked: mark.eq_ignore_ascii_case("x"),
                ..task
            },
            lines: run[0].number - 1..run[0].number - 1 + run.len(),
        }
    };
    items.zip(1..).map(entry).collect()
}

/// Changes one checkbox, and no other byte.
pub fn with_tick(text: &str, id: &str, is_ticked: bool) -> String {
    let entries = read(text, &mut Faults::default());
    let wanted = entries
        .iter()
        .find(|it| it.task.id == id)
        .map(|it| it.lines.start);
    let mark = if is_ticked { 'x' } else { ' ' };
    let lines = text.split_inclusive('\n').enumerate();
    String::from_iter(lines.map(
        |(at, line)| match (line.split_once('['), line.split_once(']')) {
            (Some((before, _)), Some((_, after))) if wanted == Some(at) => {
                format!("{before}[{mark}]{after}")
            }
            _ => line.to_owned(),
        },
    ))
}

impl Task {
    pub fn render(&self) -> String {
        let one = |value: Option<String>| Vec::from_iter(value);
        let values = [
            one(self.key.clone()),
            one(Some(self.repository.clone()).filter(|it| it != ROOT)),
            one(Some(self.kind.clone())),
            one(self.model.map(|it| it.to_string())),
            self.depends.clone(),
            self.paths.clone(),
            self.claims.clone(),
            self.resources.clone(),
        ];
        let tags = TAGS
            .iter()
            .zip(values)
            .filter(|(_, values)| !values.is_empty());
        let tags: String = tags
            .map(|(tag, values)| format!(" [{tag}:{}]", values.join(",")))
            .collect();
        let marks = "`".repeat(
            self.verify
                .split(|it| it != '`')
                .map(str::len)
                .max()
                .unwrap_or(0)
                + 1,
        );
        let pad = if marks.len() > 1 { " " } else { "" };
        format!(
            "- [ ] **{}** {}{tags} — verify: {marks}{pad}{}{pad}{marks}",
            self.id, self.outcome, self.verify
        )
    }

    /// Whether it must change files, and be proven by tests that fail without it.
    pub fn changes_behaviour(&self) -> bool {
        self.is_tested() && !["test", "tests", "refactor"].contains(&self.kind.as_str())
    }

    pub fn is_tested(&self) -> bool {
        ![
            "docs",
            "mechanical-docs",
            "chore",
            "inventory",
            "logs",
            "focused-investigation",
            "architecture",
            "independent-review",
        ]
        .contains(&self.kind.as_str())
    }

    /// A task without paths may change anything.
    pub fn scope(&self) -> impl Fn(&str) -> bool + use<> {
        let (is_open, matches) = (self.paths.is_empty(), matcher(&self.paths));
        move |path| is_open || matches(path)
    }
}

pub fn check(tasks: &[Task], faults: &mut Faults) {
    if tasks.is_empty() {
        faults.add(
            FILE,
            "",
            "there is no task",
            "Add one: - [ ] **T001** outcome [paths:src/**] — verify: `command`",
        );
    }
    for (at, task) in tasks.iter().enumerate() {
        let mut fault = |problem: String, mend: &str| faults.add(FILE, &task.id, problem, mend);
        if tasks[..at]
            .iter()
            .any(|it| it.id == task.id || (it.key.is_some() && it.key == task.key))
        {
            fault("two tasks have this id or key".into(), "Give each its own");
        }
        if task.verify.is_empty() {
            fault(
                "it has no verify command".into(),
                "End its line with — verify: `command`",
            );
        } else if cannot_fail(&task.verify) {
            fault(
                format!("`{}` cannot fail", task.verify),
                "Use a command that fails until the task is done. A pipeline has the status of its last part",
            );
        }
        for unknown in task
            .depends
            .iter()
            .filter(|id| tasks.iter().all(|it| it.id != **id))
        {
            fault(
                format!("it depends on {unknown}, which is no task"),
                "Name a task's id or key",
            );
        }
        for path in &task.paths {
            if path.starts_with('/') || path.split('/').any(|it| it == "..") {
                fault(
                    format!("{path} is outside the repository"),
                    "Give paths from the repository's root",
                );
            } else if let Err(error) = GlobBuilder::new(path).build() {
                fault(error.to_string(), "Correct the pattern");
            }
        }
    }
    faults.ordered(
        FILE,
        str::to_owned,
        tasks.iter().map(|it| (&it.id, &it.depends[..])),
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tasks(text: &str) -> Vec<Task> {
        read(text, &mut Faults::default())
            .into_iter()
            .map(|it| it.task)
            .collect()
    }

    #[test]
    fn tasks_are_read_as_people_type_them() {
        let text = "## 1. Work\r\n* [X] 1.1 Route [paths: app/[id]/a b.tsx, src/{a,b}.rs]\r\n  - Verify: `npm t`\r\n\r\n```\n- [ ] no\n```\n- [a](link)\n- [] Plain\n";
        let [first, second] = &tasks(text)[..] else {
            panic!("not two")
        };
        assert_eq!(
            (
                first.id.as_str(),
                first.outcome.as_str(),
                first.verify.as_str(),
                first.is_ticked
            ),
            ("1.1", "Route", "npm t", true)
        );
        assert!(
            ["app/[id]/a b.tsx", "src/b.rs"]
                .into_iter()
                .all(first.scope())
                && !first.scope()("src/c.rs")
        );
        assert_eq!(second.id, "item-2");
        assert_eq!(with_tick(text, "1.1", false), text.replace("[X]", "[ ]"));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_rendered_task_reads_back(outcome in "[a-zé]{1,8}( [a-z`*]{1,8}){0,3}", verify in "[a-z`][a-z` \\[\\]:—]{0,20}[a-z`]", paths in prop::collection::vec("[a-z*]{1,4}(/[a-z] [a-z])?", 0..3)) {
            let task = Task { id: "T007".into(), outcome, verify, paths, repository: ROOT.into(), kind: "docs".into(), ..Task::default() };
            prop_assert_eq!(tasks(&task.render()), [task]);
        }

        #[test]
        fn any_text_is_read_without_a_panic(text in "(- \\[[ xé]\\] |verify:|\\[paths:|[`\\]{,é\n İ]){0,30}") {
            for task in tasks(&text) {
                prop_assert!(tasks(&with_tick(&text, &task.id, true)).iter().any(|it| it.id == task.id && it.is_ticked));
            }
        }
    }
}
