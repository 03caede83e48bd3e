//! A change's `specs/<capability>/spec.md`: what it adds, modifies, removes and renames.

use super::markdown::{self, Line};
use crate::change::faults::Faults;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Requirement {
    pub name: String,
    /// From its heading to its last line.
    pub block: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delta {
    pub purpose: Option<String>,
    pub added: Vec<Requirement>,
    pub modified: Vec<Requirement>,
    pub removed: Vec<Requirement>,
    pub renamed: Vec<Rename>,
}

impl Requirement {
    pub(super) fn all_in(lines: &[Line]) -> Vec<Self> {
        let runs = markdown::runs(lines, |it| it.requirement().is_some());
        runs.filter_map(|run| {
            Some(Self {
                name: run[0].requirement()?.to_owned(),
                block: markdown::joined(run),
            })
        })
        .collect()
    }

    /// What it demands: the prose before its first scenario.
    pub fn statement(&self) -> String {
        let lines = markdown::lines(&self.block);
        let prose = lines
            .iter()
            .skip(1)
            .take_while(|it| it.heading().is_none())
            .filter(|it| !it.is_code);
        Vec::from_iter(prose.flat_map(|it| it.text.split_whitespace())).join(" ")
    }

    /// Each scenario's name and steps.
    pub fn scenarios(&self) -> Vec<(String, String)> {
        let lines = markdown::lines(&self.block);
        let scenario = |at: usize| {
            let title =
                markdown::without_closing_marks(lines[at].heading().filter(|it| it.0 == 4)?.1);
            let name = markdown::after_label(title, "Scenario:").unwrap_or(title);
            Some((
                name.to_owned(),
                markdown::joined(markdown::under(&lines[at..]))
                    .trim()
                    .to_owned(),
            ))
        };
        (0..lines.len()).filter_map(scenario).collect()
    }

    pub fn is_normative(text: &str) -> bool {
        text.split(|it: char| !it.is_alphanumeric())
            .any(|word| word == "SHALL" || word == "MUST")
    }

    pub(super) fn check(&self, file: &str, faults: &mut Faults) {
        let statement = self.statement();
        if statement.is_empty() {
            faults.add(
                file,
                &self.name,
                "the requirement has no text",
                "Under its heading, say what the system SHALL do",
            );
        } else if !Self::is_normative(&statement) {
            faults.warn(format!(
                "{file}: \"{}\" says neither SHALL nor MUST",
                self.name
            ));
        }
        if self.scenarios().iter().all(|(_, steps)| steps.is_empty()) {
            faults.add(
                file,
                &self.name,
                "the requirement has no scenario",
                "Add `#### Scenario: name` with WHEN and THEN bullets",
            );
        }
    }
}

/// A name without the differences of case and spacing that are likely to be slips.
pub(super) fn folded(name: &str) -> String {
    Vec::from_iter(name.split_whitespace())
        .join(" ")
        .to_lowercase()
}

fn after_bullet(text: &str) -> Option<&str> {
    Some(
        text.trim_start()
            .strip_prefix(['-', '*', '+'])?
            .trim_start(),
    )
}

fn quoted_name(text: &str) -> Option<&str> {
    let text = text.trim();
    let text = text.strip_prefix('`').unwrap_or(text);
    markdown::requirement_name(text.strip_suffix('`').unwrap_or(text))
}

impl Delta {
    pub fn read(file: &str, text: &str, faults: &mut Faults) -> Self {
        let mut delta = Self::default();
        let lines = markdown::lines(text);
        for section in markdown::runs(&lines, |it| it.is_level(2)) {
            let title = section[0]
                .heading()
                .filter(|it| it.0 == 2)
                .map(|it| it.1.to_lowercase());
            let requirements = Requirement::all_in(section);
            match title.as_deref() {
                Some("added requirements") => delta.added.extend(requirements),
                Some("modified requirements") => delta.modified.extend(requirements),
                Some("removed requirements") => {
                    let listed = section
                        .iter()
                        .filter(|it| !it.is_code)
                        .filter_map(|it| quoted_name(after_bullet(it.text)?));
                    let listed = listed.map(|name| Requirement {
                        name: name.to_owned(),
                        block: format!("### Requirement: {name}"),
                    });
                    delta.removed.extend(requirements.into_iter().chain(listed));
                }
                Some("renamed requirements") => delta.read_renames(file, section, faults),
                title => {
                    let prose =
                        Vec::from_iter(section[1..].iter().filter(|it| !it.is_code).copied());
                    if title == Some("purpose")
                        && !markdown::without_comments(&markdown::joined(&prose))
                            .trim()
                            .is_empty()
                    {
                        delta
                            .purpose
                            .get_or_insert(markdown::joined(&section[1..]).trim().to_owned());
                    }
                    for stray in requirements {
                        faults.warn(format!("{file}: \"{}\" is under no ADDED, MODIFIED or REMOVED heading, so it is not merged", stray.name));
                    }
                }
            }
        }
        delta.check(file, faults);
        delta
    }

    fn read_renames(&mut self, file: &str, lines: &[Line], faults: &mut Faults) {
        let sides = lines.iter().filter(|it| !it.is_code).filter_map(|line| {
            let (side, name) = after_bullet(line.text)
                .unwrap_or(line.text.trim_start())
                .split_once(':')?;
            Some((side, quoted_name(name)?.to_owned(), line.number))
                .filter(|_| side == "FROM" || side == "TO")
        });
        let sides: Vec<_> = sides.collect();
        for pair in sides.chunk_by(|a, b| (a.0, b.0) == ("FROM", "TO")) {
            match pair {
                [from, to] => self.renamed.push(Rename {
                    from: from.1.clone(),
                    to: to.1.clone(),
                }),
                _ => faults.add(
                    file,
                    format!("line {}", pair[0].2),
                    "half a rename",
                    "Follow each FROM: line with its TO: line",
                ),
            }
        }
    }

    fn check(&self, file: &str, faults: &mut Faults) {
        if self.is_empty() {
            faults.add(file, "", "it changes no requirement", "Put `### Requirement: name` blocks under `## ADDED Requirements`, MODIFIED, REMOVED or RENAMED");
        }
        self.stated().for_each(|it| it.check(file, faults));
        let changed = Vec::from_iter(self.stated().chain(&self.removed).map(|it| &it.name));
        let sources = Vec::from_iter(self.renamed.iter().map(|it| &it.from));
        let targets = Vec::from_iter(self.renamed.iter().map(|it| &it.to));
        for names in [changed, sources, targets] {
            for (_, name) in names
                .iter()
                .enumerate()
                .filter(|(at, name)| names[..*at].contains(name))
            {
                faults.add(
                    file,
                    name,
                    "the requirement is listed twice",
                    "Keep one entry for it",
                );
            }
        }
        for Rename { from, to } in &self.renamed {
            if self
                .removed
                .iter()
                .any(|it| folded(&it.name) == folded(from))
            {
                faults.add(
                    file,
                    from,
                    "the requirement is both renamed and removed",
                    "Keep one of the two",
                );
            }
            if self.modified.iter().any(|it| it.name == *from) {
                faults.add(
                    file,
                    from,
                    "MODIFIED uses the name from before the rename",
                    format!("Use \"{to}\""),
                );
            }
            if self.added.iter().any(|it| it.name == *to) {
                faults.add(
                    file,
                    to,
                    "the name is both added and given by a rename",
                    "Use MODIFIED to change its text",
                );
            }
        }
    }

    /// The requirements whose whole text the delta gives.
    pub fn stated(&self) -> impl Iterator<Item = &Requirement> {
        self.added.iter().chain(&self.modified)
    }

    /// Every name that it touches.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let renamed = self.renamed.iter().flat_map(|it| [&it.from, &it.to]);
        self.stated()
            .chain(&self.removed)
            .map(|it| &it.name)
            .chain(renamed)
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    pub fn render(&self) -> String {
        let mut parts = Vec::from_iter(self.purpose.iter().map(|it| format!("## Purpose\n{it}")));
        let blocks = |list: &[Requirement]| Vec::from_iter(list.iter().map(|it| it.block.clone()));
        let renames = self.renamed.iter().map(|it| {
            format!(
                "- FROM: `### Requirement: {}`\n- TO: `### Requirement: {}`",
                it.from, it.to
            )
        });
        for (title, entries) in [
            ("ADDED", blocks(&self.added)),
            ("MODIFIED", blocks(&self.modified)),
            ("REMOVED", blocks(&self.removed)),
            ("RENAMED", renames.collect()),
        ] {
            parts.extend((!entries.is_empty()).then(|| format!("## {title} Requirements")));
            parts.extend(entries);
        }
        parts.join("\n\n") + "\n"
    }
}
