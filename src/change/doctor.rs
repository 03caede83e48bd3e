//! `doctor --stage`: every fault that would stop a stage, at once.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::faults::Faults;
use super::git::Git;
use super::plan::tasks::ROOT;
use super::policy::{ChangeGate, FILE, ReviewAdapter, Reviewer, words};
use super::sandbox::Place;
use super::seal::Seal;
use super::state::Status;
use super::{Changes, Project, install, land, quality, shell};
use crate::auth::Grants;
use crate::providers::process;

const PROBE_LIMIT: Duration = Duration::from_secs(30);

words! {
    Stage { Change, Build, Prove }
}

impl Changes {
    /// Each stage includes the checks of those before it.
    pub async fn doctor(
        self: &Arc<Self>,
        grants: &Grants,
        workspace: Option<&Path>,
        stage: Stage,
    ) -> anyhow::Result<Faults> {
        let mut faults = Faults::default();
        let project = Project::open(self, self.locate(grants, workspace)?, &mut faults)?;
        land::check_patterns(&project.policy.deliver, &mut faults);
        let tools = project.quality_config(&mut faults)?.unwrap_or_default();
        project.check_open_changes(&mut faults)?;
        if stage >= Stage::Build {
            project.check_tools(&mut faults).await;
        }
        if stage == Stage::Prove {
            if let Err(error) = Seal::load(&self.config) {
                faults.add(
                    "the server secret",
                    "",
                    format!("{error:#}"),
                    "Set FOUNDRY_DATA_DIR to a folder that you can write",
                );
            }
            for capability in [quality::CHANGED, quality::MUTATION]
                .into_iter()
                .filter(|it| tools.measuring(ROOT, it).is_none())
            {
                match project.policy.quality.change_gate {
                    ChangeGate::EnforceHighRisk => faults.add(FILE, "$.quality.changeGate", quality::config::lack(ROOT, capability), "Add it, or use warn"),
                    ChangeGate::Warn => faults.warn(format!("high-risk changes get no {capability} evidence; see `foundation quality init`")),
                    ChangeGate::Off => {}
                }
            }
            if project.policy.telemetry.require_usage && !install::has_hook(&project.root) {
                faults.warn("no usage hook is installed, so Land will ask about usage; run `foundation init`");
            }
            project.check_reviewers(&mut faults).await;
        }
        Ok(faults)
    }
}

impl Project {
    fn check_open_changes(&self, faults: &mut Faults) -> anyhow::Result<()> {
        for id in self.known_changes()? {
            let (mut own, folder) = (
                Faults::default(),
                format!("{}/{id}/", super::project::CHANGES),
            );
            let checked = self.state_of(&id).and_then(|state| match state.status {
                Status::Investigating | Status::Applied | Status::Archived => Ok(()),
                _ => self
                    .work(&id, &mut own)?
                    .plan
                    .warn_of_rivals(self, &mut own),
            });
            if let Err(error) = checked {
                faults.add(
                    &folder,
                    "",
                    format!("{error:#}"),
                    "Mend or abandon the change",
                );
            }
            own.errors
                .iter_mut()
                .filter(|it| !it.file.starts_with("openspec/"))
                .for_each(|it| it.file.insert_str(0, &folder));
            faults.errors.extend(own.errors);
            faults
                .warnings
                .extend(own.warnings.iter().map(|it| format!("{id}: {it}")));
        }
        Ok(())
    }

    async fn check_tools(&self, faults: &mut Faults) {
        let version = Git::at(&self.root)
            .run(&["version"])
            .await
            .unwrap_or_default();
        let numbers = Vec::from_iter(
            version
                .split([' ', '.'])
                .filter_map(|it| it.parse::<u32>().ok()),
        );
        if numbers < vec![2, 38] {
            faults.add("git", "", "Git 2.38 or newer is needed", "Install it");
        }
        for id in self.repositories.iter().map(|it| &it.id) {
            let place = match Place::of(self, "doctor", id) {
                Ok(place) => place,
                Err(error) => {
                    faults.add(
                        "openspec/repositories.yaml",
                        id,
                        format!("{error:#}"),
                        "Correct its path",
                    );
                    continue;
                }
            };
            if place.checkout.store.is_some() {
                faults.warn(format!("{id} is not the top of a Git repository, so its workspaces are copies and Deliver passes over it"));
            }
            let command = place
                .setup_command(self, &place.checkout.folder)
                .unwrap_or_default();
            let program = command.split(' ').next().filter(|it| {
                !it.is_empty() && it.chars().all(|it| it.is_alphanumeric() || it == '-')
            });
            let is_found = async |program: &str| {
                process::run(
                    shell::command_of(&shell::words(&format!("command -v {program}")), &self.root),
                    b"",
                )
                .await
                .is_ok_and(|it| it.succeeded)
            };
            if let Some(program) = program
                && !is_found(program).await
            {
                let (file, path) = if id == ROOT {
                    (FILE, "$.sandbox")
                } else {
                    ("openspec/repositories.yaml", id.as_str())
                };
                faults.add(
                    file,
                    path,
                    format!("new workspaces need {program}, which is not installed"),
                    "Install it, or set a setupCommand",
                );
            }
        }
    }

    /// The default reviewer must be ready. A fallback that is not gets a warning.
    async fn check_reviewers(&self, faults: &mut Faults) {
        let policy = &self.policy.review;
        for name in policy.in_order() {
            let Some(reviewer) = policy.reviewers.get(&**name) else {
                continue;
            };
            match self.readiness(reviewer).await {
                Ok(()) => {}
                Err((problem, mend)) if *name == policy.default_reviewer => {
                    faults.add(FILE, format!("$.review.reviewers.{name}"), problem, mend)
                }
                Err((problem, _)) => faults.warn(format!(
                    "the fallback reviewer {name} is not ready: {problem}"
                )),
            }
        }
    }

    async fn readiness(&self, reviewer: &Reviewer) -> Result<(), (String, String)> {
        let name = &reviewer.executable;
        let program = reviewer.program(self).map_err(|_| {
            (
                format!("{name} is not installed"),
                "Install it, or choose another reviewer".to_owned(),
            )
        })?;
        let probe = async |arguments: &[&str]| {
            let mut command = tokio::process::Command::new(&program);
            command.args(arguments);
            tokio::time::timeout(PROBE_LIMIT, process::run(command, b""))
                .await
                .ok()?
                .ok()
                .filter(|it| it.succeeded)
        };
        let (help, flags, status, login, key): (&[&str], &[&str], _, _, _) = match reviewer.adapter
        {
            ReviewAdapter::ClaudeCli => (
                &["--help"],
                &[
                    "--tools",
                    "--permission-mode",
                    "--no-session-persistence",
                    "--safe-mode",
                ],
                ["auth", "status"],
                "auth login",
                "ANTHROPIC_API_KEY",
            ),
            ReviewAdapter::CodexCli => (
                &["exec", "--help"],
                &["--sandbox", "--ephemeral", "--ignore-user-config"],
                ["login", "status"],
                "login",
                "CODEX_API_KEY",
            ),
        };
        let help = probe(help).await.map(|it| it.output).unwrap_or_default();
        if let Some(flag) = flags.iter().find(|it| !help.contains(**it)) {
            return Err((
                format!("{name} has no {flag}, so it cannot run read-only and ephemeral"),
                "Upgrade it".to_owned(),
            ));
        }
        let is_signed_in = std::env::var_os(key).is_some_and(|it| !it.is_empty())
            || probe(&status).await.is_some();
        is_signed_in.then_some(()).ok_or_else(|| {
            (
                format!("{name} is not signed in"),
                format!("Run `{name} {login}`"),
            )
        })
    }
}
