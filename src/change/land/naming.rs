//! The commit subject and branch name of a delivery. Pure.

use regex::Regex;

use crate::change::faults::Faults;
use crate::change::plan::Plan;
use crate::change::plan::documents::WorkType;
use crate::change::policy::{Deliver, FILE};
use crate::change::slug;

const PLACEHOLDERS: [&str; 5] = ["changeId", "title", "commitType", "prType", "ticket"];
const USUAL_TICKET: &str = r"[A-Z][A-Z0-9]*-\d+";
const LONGEST_SUBJECT: usize = 180;

pub struct Names {
    pub subject: String,
    /// Git has yet to check it.
    pub branch: String,
}

/// A value that looks like a placeholder stays as it is.
fn fill(pattern: &str, value: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut parts = pattern.split('{');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.try_fold(start, |text, part| match part.split_once('}') {
        Some((name, rest)) if PLACEHOLDERS.contains(&name) => Ok(text + &value(name)? + rest),
        _ => Err(format!(
            "{{{} is not one of the placeholders {}",
            part.split_inclusive('}').next().unwrap_or_default(),
            PLACEHOLDERS.join(", ")
        )),
    })
}

fn ticket_pattern(policy: &Deliver) -> Result<Regex, String> {
    Regex::new(policy.ticket_pattern.as_deref().unwrap_or(USUAL_TICKET)).map_err(|error| {
        error
            .to_string()
            .lines()
            .last()
            .unwrap_or_default()
            .to_owned()
    })
}

/// These faults stop only Deliver, so the policy's own check leaves them out.
pub fn check_patterns(policy: &Deliver, faults: &mut Faults) {
    let filled = |pattern: &str| fill(pattern, |_| Ok(String::new())).err();
    for (field, fault) in [
        ("commitSubject", filled(&policy.commit_subject)),
        ("branchPattern", filled(&policy.branch_pattern)),
        ("ticketPattern", ticket_pattern(policy).err()),
    ] {
        fault.into_iter().for_each(|fault| {
            faults.add(
                FILE,
                format!("$.deliver.{field}"),
                fault,
                "Correct the pattern",
            )
        });
    }
}

pub fn names(policy: &Deliver, plan: &Plan) -> Result<Names, String> {
    let mut faults = Faults::default();
    check_patterns(policy, &mut faults);
    if let Some(fault) = faults.errors.first() {
        return Err(fault.to_string());
    }
    let pattern = ticket_pattern(policy)?;
    let found = [&plan.id, &plan.title, &plan.why, &plan.summary]
        .into_iter()
        .find_map(|it| pattern.captures(it));
    let ticket = found
        .and_then(|it| it.get(1).or(it.get(0)))
        .map(|it| it.as_str())
        .filter(|it| !it.is_empty());
    let value = |name: &str| match name {
        "changeId" => Ok(plan.id.clone()),
        "title" => Ok(plan.title.clone()),
        "commitType" => Ok(if plan.facts.work_type == WorkType::BugFix {
            "fix"
        } else {
            "feat"
        }
        .to_owned()),
        "prType" => Ok(plan.facts.work_type.to_string()),
        _ => ticket.map(str::to_owned).ok_or_else(|| {
            format!("no ticket that fits {pattern} is in the change's id, title or proposal")
        }),
    };
    let subject = fill(&policy.commit_subject, value)?.trim().to_owned();
    if subject.is_empty()
        || subject.contains(char::is_control)
        || subject.chars().count() > LONGEST_SUBJECT
    {
        return Err(format!(
            "deliver.commitSubject must give one line of 1 to {LONGEST_SUBJECT} characters"
        ));
    }
    let branch = fill(&policy.branch_pattern, |name| {
        value(name).map(|it| if name == "ticket" { it } else { slug(&it) })
    })?;
    let has_only_id = !policy
        .branch_pattern
        .replace("{changeId}", "")
        .contains('{');
    Ok(Names {
        subject,
        branch: if has_only_id {
            branch.to_lowercase()
        } else {
            branch
        },
    })
}
