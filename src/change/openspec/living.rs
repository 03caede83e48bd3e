//! Merges a delta into a living spec, with the result and the refusals of `openspec archive`.

use super::delta::{Delta, Rename, Requirement, folded};
use super::markdown::{self, Line};
use crate::change::faults::Faults;

#[derive(Debug, PartialEq, Eq)]
pub enum Merged {
    Unchanged,
    Text(String),
    /// Its last requirement is gone. Holds the text that deleting the spec would lose, if there is any.
    Emptied {
        other_text: Option<String>,
    },
}

struct Living {
    head: String,
    requirements: Vec<Requirement>,
    tail: String,
}

/// `current` is None for a new capability. The result means nothing if `faults` grew.
pub fn merge(
    capability: &str,
    change: &str,
    current: Option<&str>,
    delta: &Delta,
    faults: &mut Faults,
) -> Merged {
    let (file, delta_file) = (
        format!("openspec/specs/{capability}/spec.md"),
        format!("specs/{capability}/spec.md"),
    );
    let skeleton = |purpose: &str| {
        format!("# {capability} Specification\n\n## Purpose\n{purpose}\n\n## Requirements\n")
    };
    let is_readable = |text: &String| {
        let mut faults = Faults::default();
        Living::read(&file, text, &mut faults);
        faults.errors.is_empty() && !text.contains("<!--")
    };
    let text = current
        .map(str::to_owned)
        .or_else(|| delta.purpose.as_deref().map(skeleton).filter(is_readable));
    let text = text.unwrap_or_else(|| {
        skeleton(&format!(
            "TBD - created by archiving change {change}. Update Purpose after archive."
        ))
    });
    let mut living = Living::read(&file, &text, faults);
    let before = living.requirements.clone();
    living.apply(&delta_file, delta, faults);
    if living.requirements.is_empty() {
        return Merged::Emptied {
            other_text: living.other_text(&before),
        };
    }
    let merged = living.render();
    check_requirements(&file, &merged, faults);
    let crlf_lines = text.matches("\r\n").count();
    match (
        living.requirements == before,
        crlf_lines * 2 >= text.matches('\n').count().max(1),
    ) {
        (true, _) => Merged::Unchanged,
        (_, true) => Merged::Text(merged.replace('\n', "\r\n")),
        _ => Merged::Text(merged),
    }
}

fn is_requirements_heading(line: &Line) -> bool {
    line.is_level(2) && line.is_titled("Requirements")
}

/// OpenSpec takes every third-level heading under Requirements for one.
fn check_requirements(file: &str, merged: &str, faults: &mut Faults) {
    let lines = markdown::lines(merged);
    let start = lines
        .iter()
        .position(is_requirements_heading)
        .unwrap_or(lines.len());
    let body = markdown::under(&lines[start..]);
    for run in markdown::runs(body, |it| it.is_level(3)).filter(|run| run[0].is_level(3)) {
        let name = run[0].requirement().unwrap_or(run[0].text).to_owned();
        let mut own = Faults::default();
        Requirement {
            name,
            block: markdown::joined(run),
        }
        .check(file, &mut own);
        own.errors.retain(|new| {
            faults
                .errors
                .iter()
                .all(|it| (&it.path, &it.problem) != (&new.path, &new.problem))
        });
        faults.errors.extend(own.errors);
    }
}

impl Living {
    fn read(file: &str, text: &str, faults: &mut Faults) -> Self {
        let lines = markdown::lines(text);
        let start = lines
            .iter()
            .position(is_requirements_heading)
            .unwrap_or(lines.len());
        let end = (start + 1..lines.len())
            .find(|at| lines[*at].is_level(2))
            .unwrap_or(lines.len());
        let mut seen = Vec::new();
        for (at, line) in lines.iter().enumerate() {
            let place = format!("line {}", line.number);
            if line.is_level(2)
                && ["ADDED", "MODIFIED", "REMOVED", "RENAMED"]
                    .iter()
                    .any(|it| line.is_titled(&format!("{it} Requirements")))
            {
                faults.add(
                    file,
                    &place,
                    "a living spec cannot hold a delta's heading",
                    "Move its requirements under `## Requirements`",
                );
            }
            let Some(name) = line.requirement() else {
                continue;
            };
            if !(start..end).contains(&at) {
                faults.add(
                    file,
                    place,
                    "this requirement is outside `## Requirements`",
                    "Move it there",
                );
            } else if seen.contains(&name) {
                faults.add(
                    file,
                    place,
                    format!("two requirements are called \"{name}\""),
                    "Rename one",
                );
            }
            seen.push(name);
        }
        if markdown::section(text, "Purpose").is_none() {
            faults.add(
                file,
                "",
                "it states no purpose",
                "Add `## Purpose` and a sentence",
            );
        }
        let body = lines.get(start + 1..end).unwrap_or_default();
        let preamble = body
            .iter()
            .take_while(|it| it.requirement().is_none())
            .count();
        let heading = lines.get(start).map_or("## Requirements", |it| it.text);
        Self {
            head: [
                &markdown::joined(&lines[..start]),
                heading,
                &markdown::joined(&body[..preamble]),
            ]
            .join("\n\n"),
            requirements: Requirement::all_in(body),
            tail: markdown::joined(&lines[end..]),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.requirements.iter().position(|it| it.name == name)
    }

    /// Notes a fault if a requirement other than `except` differs from `name` in case or spacing alone.
    fn has_near_miss(&self, file: &str, name: &str, except: &str, faults: &mut Faults) -> bool {
        let near = self
            .requirements
            .iter()
            .find(|it| it.name != except && folded(&it.name) == folded(name));
        near.inspect(|it| {
            faults.add(
                file,
                name,
                format!("the living spec has \"{}\"", it.name),
                "Spell it the same, or choose a distinct name",
            )
        })
        .is_some()
    }

    fn apply(&mut self, file: &str, delta: &Delta, faults: &mut Faults) {
        let not_found = |name: &str, faults: &mut Faults| {
            faults.add(
                file,
                name,
                "the living spec has no such requirement",
                "Copy its name exactly, or use ADDED",
            )
        };
        for Rename { from, to } in &delta.renamed {
            match (self.position(from), self.position(to)) {
                (None, None) => not_found(from, faults),
                (Some(_), Some(_)) => faults.add(
                    file,
                    to,
                    "the living spec has this name already",
                    "Choose another",
                ),
                (None, Some(_)) => drop(self.has_near_miss(file, from, to, faults)),
                (Some(at), None) => {
                    self.has_near_miss(file, to, from, faults);
                    let body = self.requirements[at]
                        .block
                        .split_once('\n')
                        .map_or("", |it| it.1);
                    self.requirements[at] = Requirement {
                        name: to.clone(),
                        block: format!("### Requirement: {to}\n{body}"),
                    };
                }
            }
        }
        for Requirement { name, .. } in &delta.removed {
            match self.position(name) {
                Some(at) => drop(self.requirements.remove(at)),
                None if self.has_near_miss(file, name, name, faults) => {}
                None => faults.warn(format!(
                    "{file}: \"{name}\" is already absent from the living spec"
                )),
            }
        }
        for modified in &delta.modified {
            let Some(at) = self.position(&modified.name) else {
                not_found(&modified.name, faults);
                continue;
            };
            let mut kept = modified.scenarios();
            for (scenario, _) in self.requirements[at].scenarios() {
                match kept.iter().position(|it| it.0 == scenario) {
                    Some(found) => drop(kept.remove(found)),
                    None => faults.add(
                        file,
                        &modified.name,
                        format!("the scenario \"{scenario}\" is left out"),
                        "MODIFIED replaces the whole block, so copy every scenario",
                    ),
                }
            }
            self.requirements[at] = modified.clone();
        }
        for added in &delta.added {
            match self.position(&added.name) {
                Some(at) if self.requirements[at] == *added => {}
                Some(_) => faults.add(
                    file,
                    &added.name,
                    "the living spec has this requirement, with other text",
                    "Use MODIFIED",
                ),
                None if self.has_near_miss(file, &added.name, &added.name, faults) => {}
                None => self.requirements.push(added.clone()),
            }
        }
    }

    /// The first line that is no title, purpose or part of a requirement.
    fn other_text(&self, requirements: &[Requirement]) -> Option<String> {
        let head = markdown::lines(&self.head);
        let sections =
            markdown::runs(&head, |it| it.is_level(2)).filter(|run| !run[0].is_titled("Purpose"));
        let outside = sections
            .flatten()
            .filter(|it| !it.is_level(1) && !is_requirements_heading(it))
            .map(|it| it.text);
        let notes = requirements.iter().flat_map(|requirement| {
            let lines = markdown::lines(&requirement.block)
                .into_iter()
                .skip(1)
                .skip_while(|it| it.heading().is_none());
            lines
                .filter(|it| {
                    !it.is_code
                        && !it.is_level(4)
                        && !it.text.starts_with(['-', '*', '+', ' ', '\t'])
                })
                .map(|it| it.text)
        });
        outside
            .chain(self.tail.lines())
            .chain(notes)
            .find(|it| !it.trim().is_empty())
            .map(str::to_owned)
    }

    fn render(&self) -> String {
        let blocks = self.requirements.iter().map(|it| it.block.as_str());
        let whole = Vec::from_iter(
            [self.head.trim_start_matches('\n')]
                .into_iter()
                .chain(blocks)
                .chain([self.tail.as_str()]),
        )
        .join("\n\n");
        let mut lines = markdown::lines(&whole);
        lines.dedup_by(|a, b| a.text.is_empty() && b.text.is_empty() && !a.is_code);
        markdown::joined(&lines) + "\n"
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn block(name: &str, text: &str) -> String {
        format!(
            "### Requirement: {name}\nIt SHALL {text}.\n\n#### Scenario: S\n- **WHEN** a\n- **THEN** b"
        )
    }

    fn merged(current: Option<&str>, delta: &str) -> Result<Merged, String> {
        let mut faults = Faults::default();
        let delta = Delta::read("delta", delta, &mut faults);
        let merged = merge("cap", "c", current, &delta, &mut faults);
        faults
            .errors
            .first()
            .map_or(Ok(merged), |it| Err(it.problem.clone()))
    }

    fn spec(blocks: &[String]) -> String {
        format!(
            "# cap Specification\n\n## Purpose\nWhy.\n\n## Requirements\n\n{}\n",
            blocks.join("\n\n")
        )
    }

    #[test]
    fn renames_then_removes_then_modifies_then_adds() {
        let current = spec(&[block("A", "a"), block("B", "b"), block("C", "c")]);
        let delta = format!(
            "## ADDED Requirements\n{}\n## MODIFIED Requirements\n{}\n## REMOVED Requirements\n- `### Requirement: B`\n\
             ## RENAMED Requirements\n- FROM: `### Requirement: A`\n- TO: `### Requirement: Z`\n",
            block("A", "new"),
            block("Z", "z"),
        );
        let expected = spec(&[block("Z", "z"), block("C", "c"), block("A", "new")]);
        assert_eq!(
            merged(Some(&current), &delta),
            Ok(Merged::Text(expected.clone()))
        );
        assert_eq!(
            merged(Some(&current.replace('\n', "\r\n")), &delta),
            Ok(Merged::Text(expected.replace('\n', "\r\n")))
        );
    }

    #[test]
    fn refuses_what_would_lose_or_confuse_a_requirement() {
        let current = spec(&[block("Cap it", "a"), block("B", "b")]);
        for (section, entry, problem) in [
            ("ADDED", block("Cap it", "other"), "with other text"),
            (
                "ADDED",
                block("cap  IT", "a"),
                "the living spec has \"Cap it\"",
            ),
            (
                "ADDED",
                "### Requirement: N\nIt SHALL.".into(),
                "no scenario",
            ),
            ("MODIFIED", block("N", "n"), "no such requirement"),
            (
                "MODIFIED",
                block("B", "n").replace(": S", ": T"),
                "\"S\" is left out",
            ),
            (
                "REMOVED",
                "### Requirement: b".into(),
                "the living spec has \"B\"",
            ),
            (
                "RENAMED",
                "- FROM: ### Requirement: B\n- TO: ### Requirement: Cap it".into(),
                "this name already",
            ),
            (
                "RENAMED",
                "- FROM: ### Requirement: B".into(),
                "half a rename",
            ),
        ] {
            let refusal = merged(
                Some(&current),
                &format!("## {section} Requirements\n{entry}"),
            )
            .unwrap_err();
            assert!(refusal.contains(problem), "{refusal}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_rendered_delta_reads_back_and_merging_twice_changes_nothing(
            texts in prop::collection::btree_map("[a-f]{1,3}", "[a-z#`<!~ \n-]{0,30}", 1..5),
        ) {
            let added = texts.iter().map(|(name, text)| Requirement { name: name.clone(), block: block(name, &markdown::inline(text)) });
            let delta = Delta { added: added.collect(), ..Delta::default() };
            prop_assert_eq!(&Delta::read("delta", &delta.render(), &mut Faults::default()), &delta);
            let Ok(Merged::Text(once)) = merged(None, &delta.render()) else { panic!("not merged") };
            prop_assert_eq!(merged(Some(&once), &delta.render()), Ok(Merged::Unchanged));
        }
    }
}
