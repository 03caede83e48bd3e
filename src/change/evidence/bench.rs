//! Runs providers in a set of folders, with the services that they need, and judges what they did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Verdict, results};
use crate::change::answer::Failure;
use crate::change::paths::matcher;
use crate::change::plan::documents::{Adapter, Provider, Service};
use crate::change::pretty;
use crate::change::run::{Run, Work};
use crate::change::shell::{self, End, Ran};
use crate::files;
use crate::providers::process::Running;

pub struct Bench<'a> {
    work: &'a Work,
    /// Where each repository's files are.
    folders: BTreeMap<String, PathBuf>,
    logs: PathBuf,
    at_once: usize,
    /// Cargo would take the old code's build for the new one's, if they shared a target folder.
    has_old_code: bool,
}

pub struct Outcome {
    pub verdict: Verdict,
    /// Says what happened, even for a pass.
    pub failure: Failure,
    pub report: Option<PathBuf>,
}

impl<'a> Bench<'a> {
    pub fn new(
        run: &Run,
        work: &'a Work,
        folders: BTreeMap<String, PathBuf>,
        has_old_code: bool,
    ) -> anyhow::Result<Self> {
        let logs = run
            .receipt_folder()
            .join(if has_old_code { "old-code" } else { "logs" });
        let describe = |id: &String, access| {
            Ok((
                id.clone(),
                json!({"path": folders.get(id), "access": access, "baseHead": run.sandbox(id)?.base.head}),
            ))
        };
        let repositories: anyhow::Result<BTreeMap<_, _>> = work
            .plan
            .scopes
            .iter()
            .map(|it| describe(&it.id, it.mode))
            .collect();
        files::write(
            &logs.join("repositories.json"),
            pretty(&json!({"version": 1, "repositories": repositories?})),
        )?;
        Ok(Self {
            work,
            folders,
            logs,
            has_old_code,
            at_once: run.project.policy.execution.max_parallel_providers.get(),
        })
    }

    fn folder(&self, repository: &str) -> anyhow::Result<&PathBuf> {
        self.folders
            .get(repository)
            .with_context(|| format!("{repository} has no workspace"))
    }

    /// Outcomes come in the order of `providers`.
    pub async fn run(&self, providers: &[(&str, &Provider)]) -> anyhow::Result<Vec<Outcome>> {
        let wanted: BTreeMap<&String, &Provider> = providers
            .iter()
            .flat_map(|(_, it)| it.services.iter().map(move |name| (name, *it)))
            .collect();
        let mut starts = Vec::new();
        for (name, provider) in wanted {
            let (service, folder) = (
                &self.work.plan.execution.services[name],
                self.folder(&provider.repository)?,
            );
            starts
                .push(async move { anyhow::Ok((name, self.start(name, service, folder).await?)) });
        }
        let services: BTreeMap<_, _> = stream::iter(starts)
            .buffered(self.at_once)
            .try_collect()
            .await?;
        let mut runs = Vec::new();
        for (name, provider) in providers {
            let obstacle = provider
                .services
                .iter()
                .find_map(|it| services.get(it)?.as_ref().err().cloned());
            runs.push(self.run_one(name, provider, obstacle));
        }
        // Unordered, so that a slow provider does not keep the next from starting.
        let numbered = Vec::from_iter(
            runs.into_iter()
                .enumerate()
                .map(|(at, run)| async move { anyhow::Ok((at, run.await?)) }),
        );
        let outcomes: BTreeMap<usize, Outcome> = stream::iter(numbered)
            .buffer_unordered(self.at_once)
            .try_collect()
            .await?;
        Ok(outcomes.into_values().collect())
    }

    async fn start(
        &self,
        name: &str,
        service: &Service,
        folder: &std::path::Path,
    ) -> anyhow::Result<Result<Running, String>> {
        let command = |words: &[String]| {
            let mut command = shell::command_of(words, folder);
            command.envs(&service.env);
            command
        };
        let (log, limit) = (
            self.logs.join(format!("service-{name}.log")),
            Duration::from_millis(service.timeout_ms.get() as u64),
        );
        let failed = |why: String| {
            Ok(Err(format!(
                "the service {name} {why}; see {}",
                log.display()
            )))
        };
        let mut running = match shell::start(command(&service.command), &log)? {
            Ok(running) => running,
            Err(error) => return failed(format!("could not start: {error}")),
        };
        let ready = async {
            while !shell::run(
                command(&service.ready),
                &log.with_extension("ready.log"),
                limit,
            )
            .await?
            .succeeded()
            {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            ready = tokio::time::timeout(limit, ready) => match ready {
                Ok(ready) => ready?,
                Err(_) => return failed(format!("was not ready within {limit:?}")),
            },
            _ = running.child.wait() => return failed("ended before it was ready".to_owned()),
        }
        Ok(Ok(running))
    }

    async fn run_one(
        &self,
        name: &str,
        provider: &Provider,
        obstacle: Option<String>,
    ) -> anyhow::Result<Outcome> {
        let (folder, log) = (
            self.folder(&provider.repository)?,
            self.logs.join(format!("{name}.log")),
        );
        let report = shell::fresh_report(folder, provider.report.as_deref())?;
        let secrets: BTreeMap<&String, Option<String>> = provider
            .env_from
            .iter()
            .map(|name| (name, std::env::var(name).ok().filter(|it| !it.is_empty())))
            .collect();
        let unset = secrets
            .iter()
            .find(|it| it.1.is_none())
            .map(|it| format!("the variable {} is not set", it.0));
        let mut output = String::new();
        let (verdict, problem) = if let Some(obstacle) = obstacle.or(unset) {
            (Verdict::Error, obstacle)
        } else if provider.adapter == Adapter::ContractDigest {
            self.compare(provider).await?
        } else {
            let mut command = shell::command_of(&provider.command, folder);
            command.envs(&provider.env).envs(
                secrets
                    .iter()
                    .filter_map(|(name, value)| Some((name, value.as_ref()?))),
            );
            command.envs(
                self.has_old_code
                    .then(|| ("CARGO_TARGET_DIR", folder.join("target"))),
            );
            command.env(
                "FOUNDATION_REPOSITORIES_FILE",
                self.logs.join("repositories.json"),
            );
            let mut ran = shell::run(
                command,
                &log,
                Duration::from_millis(provider.timeout_ms.get() as u64),
            )
            .await?;
            if !secrets.is_empty() {
                ran.output = secrets
                    .values()
                    .flatten()
                    .fold(ran.output, |text, secret| text.replace(secret, "(hidden)"));
                files::write(&log, &ran.output)?;
            }
            output = ran.last_lines();
            self.judge(
                provider,
                &ran,
                report.as_ref().map(|it| files::read_text(it)),
            )
        };
        let command = match &provider.command[..] {
            [_, _, line] if provider.command == shell::words(line) => line.clone(),
            words => shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        };
        Ok(Outcome {
            verdict,
            report,
            failure: Failure {
                name: name.to_owned(),
                command,
                directory: folder.clone(),
                problem,
                log,
                output,
            },
        })
    }

    fn judge(
        &self,
        provider: &Provider,
        ran: &Ran,
        report: Option<anyhow::Result<String>>,
    ) -> (Verdict, String) {
        match ran.end {
            End::Exited(0) => {}
            // The shell's codes for a program that it cannot find or run.
            End::Exited(126 | 127) | End::NotStarted(_) | End::TimedOut(_) => {
                return (Verdict::Error, ran.end.to_string());
            }
            End::Exited(_) => return (Verdict::Fail, ran.end.to_string()),
        }
        let report = match report.transpose() {
            Ok(report) => report,
            Err(error) => return (Verdict::Inconclusive, format!("{error:#}")),
        };
        let json: Value = report
            .as_deref()
            .and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default();
        let problems = match provider.adapter {
            Adapter::Benchmark => results::over_budget(&json, &provider.budgets),
            Adapter::Playwright => {
                let (covered, claims) = (
                    results::annotated_claims(&json),
                    self.work.plan.claims.iter(),
                );
                let lacking = claims.filter(|it| {
                    it.capabilities.contains(&provider.capability)
                        && !covered.contains(&it.id.as_str())
                });
                lacking
                    .map(|it| format!("no passing test has the annotation claim: {}", it.id))
                    .collect()
            }
            _ => Vec::new(),
        };
        let tests = report
            .as_deref()
            .and_then(results::tests_in_report)
            .or_else(|| results::tests_passed(&ran.output));
        let counts_tests =
            provider.adapter == Adapter::TestDiscovery || provider.capability == "test";
        match tests.filter(|_| counts_tests) {
            _ if !problems.is_empty() => (Verdict::Fail, problems.join("; ")),
            Some(_) if results::reports_failure(&ran.output) => (
                Verdict::Fail,
                "it exited with 0, but its summary reports failed tests".to_owned(),
            ),
            Some(count) if count < provider.minimum.get() as u64 => (
                Verdict::Fail,
                format!(
                    "{count} tests ran, and at least {} must",
                    provider.minimum.get()
                ),
            ),
            Some(count) => (Verdict::Pass, format!("tests passed: {count}")),
            None if provider.adapter == Adapter::TestDiscovery => (
                Verdict::Inconclusive,
                "its tests could not be counted; give it a JUnit report".to_owned(),
            ),
            None => (Verdict::Pass, ran.end.to_string()),
        }
    }

    /// Whether the provider's inputs have the same bytes in each of its repositories.
    async fn compare(&self, provider: &Provider) -> anyhow::Result<(Verdict, String)> {
        let (is_input, mut versions) = (matcher(&provider.inputs), BTreeSet::new());
        let repositories: BTreeSet<&String> = provider
            .repositories
            .iter()
            .chain([&provider.repository])
            .collect();
        for repository in &repositories {
            let place = self.work.place(repository)?;
            let files = place.checkout.files(&place.last_tree().await?).await?;
            let mut objects = Vec::from_iter(
                files
                    .into_iter()
                    .filter(|it| is_input(&it.0))
                    .filter_map(|it| Some(it.1.rsplit(' ').next()?.to_owned())),
            );
            objects.sort();
            versions.insert(objects);
        }
        Ok(
            match versions.len() == 1
                && repositories.len() > 1
                && versions.iter().all(|it| !it.is_empty())
            {
                true => (
                    Verdict::Pass,
                    "the files are the same in each repository".to_owned(),
                ),
                false => (
                    Verdict::Fail,
                    format!(
                        "{} is missing or differs among {repositories:?}",
                        provider.inputs.join(", ")
                    ),
                ),
            },
        )
    }
}
