//! `foundation init`: adds what a project lacks, and overwrites nothing that is the user's.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};

use super::policy::{self, Policy, words};
use super::project::read_json;
use super::{Changes, Project, pretty};
use crate::auth::Grants;
use crate::files;

const INSTRUCTIONS: &str = include_str!("../../templates/change/instructions.md");
const HOOK: &str = "foundation change hook";
const HOOK_FILES: [&str; 2] = [".claude/settings.json", ".codex/hooks.json"];
/// Each packet's cap as it once was, and as it is.
const PACKET_DEFAULTS: [(&str, u32, u32); 4] = [
    ("task", 8192, 20480),
    ("review", 8192, 20480),
    ("repository", 12288, 24576),
    ("global", 16384, 32768),
];
const COMMANDS: [(&str, &str, &str); 6] = [
    (
        "investigate",
        "Investigate a problem without changing code",
        "Choose a short id, and run `foundation change investigate ID \"QUESTION\"` for: $ARGUMENTS",
    ),
    (
        "change",
        "Specify a change",
        "Run `foundation change start --template`. Read the code, write such a draft to a temporary file, and run `foundation change start FILE` for: $ARGUMENTS",
    ),
    (
        "build",
        "Build an approved change",
        "Run `foundation advance $ARGUMENTS --through build`.",
    ),
    (
        "prove",
        "Prove a change",
        "Run `foundation advance $ARGUMENTS --through proven`.",
    ),
    (
        "land",
        "Land a proven change",
        "The user wants it landed. Run `foundation advance $ARGUMENTS --through archived`.",
    ),
    (
        "deliver",
        "Open a change's pull request",
        "The user wants a pull request. Run `foundation deliver advance $ARGUMENTS`.",
    ),
];

words! {
    Outcome { Created, Updated, Kept }
}

pub fn has_hook(root: &Path) -> bool {
    HOOK_FILES
        .iter()
        .any(|it| files::read_text(&root.join(it)).is_ok_and(|text| text.contains(HOOK)))
}

pub fn schema() -> Value {
    schemars::generate::SchemaSettings::draft07()
        .with(|it| it.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<Policy>()
        .into()
}

impl Changes {
    /// What became of each file.
    pub fn init(
        self: &Arc<Self>,
        grants: &Grants,
        workspace: Option<&Path>,
    ) -> anyhow::Result<BTreeMap<String, Outcome>> {
        let project = Project::bare(self, self.locate(grants, workspace)?)?;
        let mut wanted: Vec<(String, Vec<u8>)> = Vec::new();
        let present = |name: &str| {
            let path = project.confined(&project.root.join(name))?;
            path.exists()
                .then(|| std::fs::read(&path).with_context(|| format!("cannot read {name}")))
                .transpose()
        };
        wanted.push((
            policy::FILE.to_owned(),
            present(policy::FILE)?
                .map_or_else(|| Ok(policy::SHIPPED.into()), with_current_packets)?,
        ));
        wanted.push((
            "openspec/foundation.schema.json".to_owned(),
            pretty(&schema()).into(),
        ));
        let commands = COMMANDS.map(|(name, about, task)| (format!(".claude/commands/{name}.md"), format!("---\ndescription: {about}\n---\n{task}\n\nDo what each answer says and run its Next command, until it is DONE, WAIT or ASK_USER. Only the user answers ASK_USER.\n")));
        for (name, text) in commands.into_iter().chain([(
            "openspec/config.yaml".to_owned(),
            "schema: spec-driven\n".to_owned(),
        )]) {
            wanted.push((name.clone(), present(&name)?.unwrap_or(text.into())));
        }
        for name in ["AGENTS.md", "CLAUDE.md"] {
            let mut text = present(name)?.unwrap_or_default();
            if !String::from_utf8_lossy(&text).contains("foundation advance") {
                text.extend(
                    format!("{}{INSTRUCTIONS}", if text.is_empty() { "" } else { "\n" }).bytes(),
                );
            }
            wanted.push((name.to_owned(), text));
        }
        for name in HOOK_FILES {
            let text = present(name)?.filter(|it| String::from_utf8_lossy(it).contains(HOOK));
            wanted.push((
                name.to_owned(),
                text.map_or_else(|| with_hook(&project.root.join(name)), Ok)?,
            ));
        }
        project.lock_file("init")?;
        let write = |(name, content): (String, Vec<u8>)| {
            let outcome = match present(&name)? {
                Some(former) if former == content => return Ok((name, Outcome::Kept)),
                Some(_) => Outcome::Updated,
                None => Outcome::Created,
            };
            files::write(&project.root.join(&name), content).map(|()| (name, outcome))
        };
        wanted.into_iter().map(write).collect()
    }
}

/// Replaces the former defaults, and no other byte.
fn with_current_packets(policy: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let (section, field) = (
        Regex::new(r#""packetBytes"\s*:\s*\{[^}]*"#)?,
        Regex::new(r#"("(\w+)"\s*:\s*)(\d+)"#)?,
    );
    let upgrade = |found: &Captures| {
        let former = PACKET_DEFAULTS.iter().find(|(name, former, _)| {
            found[2] == *name.as_bytes() && found[3] == *former.to_string().as_bytes()
        });
        former.map_or(found[0].to_vec(), |(_, _, current)| {
            [&found[1], current.to_string().as_bytes()].concat()
        })
    };
    Ok(section
        .replace(&policy, |caps: &Captures| {
            field.replace_all(&caps[0], upgrade).into_owned()
        })
        .into_owned())
}

/// The hook runs before each call to Foundation, so that Land sees the usage of the very turn that asks for it.
fn with_hook(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut settings: serde_json::Map<String, Value> = read_json(file)?.unwrap_or_default();
    let unexpected = || {
        format!(
            "the hooks in {} have a shape that is not known",
            file.display()
        )
    };
    let hooks = settings
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()
        .with_context(unexpected)?;
    let run = json!([{"type": "command", "command": HOOK}]);
    for (event, entry) in [
        (
            "PreToolUse",
            json!({"matcher": "Bash|mcp__.*__change", "hooks": run}),
        ),
        ("Stop", json!({"hooks": run})),
    ] {
        hooks
            .entry(event)
            .or_insert(json!([]))
            .as_array_mut()
            .with_context(unexpected)?
            .push(entry);
    }
    Ok(pretty(&settings).into())
}
