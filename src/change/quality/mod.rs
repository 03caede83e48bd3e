//! The quality gate: runs a project's coverage, complexity and mutation tools, and judges the changed lines.

pub mod config;
mod discover;
mod judge;
mod reports;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::config::{Config, FILE, Measure, Mode, Repository, Tool};
use self::judge::{Assessment, Baseline, Judge, Measured};
use super::answer::{Action, Next, Reason, Step};
use super::evidence::{Receipt, Verdict, is_test_file, rust_code_lines};
use super::faults::Faults;
use super::paths::matcher;
use super::policy::ChangeGate;
use super::project::read_json;
use super::run::{Demand, Run, Survey, Work};
use super::shell::{self, End};
use super::{Project, digest, pretty};
use crate::files;

pub const CHANGED: &str = "changed-quality";
pub const MUTATION: &str = "mutation";
const BASELINE: &str = "quality/baseline.json";

impl Repository {
    fn measures(&self) -> impl Fn(&str) -> bool {
        let (is_included, is_excluded) = (matcher(&self.include), matcher(&self.exclude));
        let has_language = |path: &str| {
            self.profiles
                .iter()
                .flat_map(|it| it.extensions())
                .any(|it| {
                    Path::new(path)
                        .extension()
                        .is_some_and(|found| found == *it)
                })
        };
        move |path| {
            !is_excluded(path)
                && !is_test_file(path)
                && if self.include.is_empty() {
                    has_language(path)
                } else {
                    is_included(path)
                }
        }
    }

    /// Runs the tools of one capability. `scratch` takes their logs and the diff.
    async fn measure(
        &self,
        capability: &str,
        folder: &Path,
        scratch: &Path,
    ) -> anyhow::Result<Measured> {
        let mut measured = Measured::default();
        for (measure, tool) in self
            .providers
            .iter()
            .filter(|(it, _)| it.is_mutation() == (capability == MUTATION))
        {
            let log = scratch.join(format!("quality-{}-{measure}.log", self.id));
            let read = async {
                let report = tool.report(*measure, folder, scratch, &log).await?;
                match measure {
                    Measure::Complexity => {
                        measured.functions = reports::functions(folder, tool.adapter, &report)?
                    }
                    Measure::Mutation | Measure::SemanticMutation => drop(
                        measured
                            .mutants
                            .insert(*measure, reports::mutants(folder, tool.adapter, &report)?),
                    ),
                    _ => drop(
                        measured
                            .coverage
                            .insert(*measure, reports::coverage(folder, &report)?),
                    ),
                }
                anyhow::Ok(())
            };
            read.await.with_context(|| {
                format!(
                    "the {measure} tool of {} gave no report (see {})",
                    self.id,
                    log.display()
                )
            })?;
        }
        Ok(measured)
    }
}

impl Tool {
    async fn report(
        &self,
        measure: Measure,
        folder: &Path,
        scratch: &Path,
        log: &Path,
    ) -> anyhow::Result<String> {
        let output = shell::fresh_report(folder, self.output.as_deref())?;
        let mut command = shell::command_of(&self.command, folder);
        command.env("FOUNDATION_DIFF_FILE", scratch.join("change.diff"));
        let ran = shell::run(
            command,
            log,
            Duration::from_millis(self.timeout_ms.get() as u64),
        )
        .await?;
        // Mutation and complexity tools exit with an error when they dislike what they measured.
        let has_own_opinion = (measure.is_mutation() || measure == Measure::Complexity)
            && matches!(ran.end, End::Exited(1..=3));
        ensure!(ran.succeeded() || has_own_opinion, "{}", ran.end);
        output.map_or(Ok(ran.output), |it| files::read_text(&it))
    }
}

impl Project {
    fn valid_quality_config(&self) -> anyhow::Result<Option<Config>> {
        let mut faults = Faults::default();
        let config = self.quality_config(&mut faults)?;
        faults.check().map(|()| config)
    }

    fn baseline(&self) -> anyhow::Result<Baseline> {
        Ok(read_json(&self.confined(&self.root.join(BASELINE))?)?.unwrap_or_default())
    }

    /// The name, capability and fingerprint of each gate that a change needs and no provider of its own serves.
    pub(super) fn quality_demands(
        &self,
        work: &Work,
    ) -> anyhow::Result<Vec<(&'static str, &'static str, String)>> {
        let (gate, plan) = (self.policy.quality.change_gate, &work.plan);
        let is_needed = |capability: &str| {
            (gate != ChangeGate::Off && work.route.is_high_risk
                || plan.capabilities().any(|it| it == capability))
                && plan
                    .execution
                    .providers
                    .values()
                    .all(|it| it.capability != capability)
        };
        let needed = [("quality-gate", CHANGED), ("mutation-gate", MUTATION)]
            .into_iter()
            .filter(|it| is_needed(it.1));
        needed
            .map(|(name, capability)| {
                Ok((
                    name,
                    capability,
                    digest(&(gate, self.valid_quality_config()?, self.baseline()?)),
                ))
            })
            .collect()
    }

    /// The configuration that suits the project. It is written only if asked, and never over another.
    pub fn quality_init(&self, writes: bool) -> anyhow::Result<Value> {
        let mut ids = Vec::from_iter(self.repositories.iter().map(|it| &it.id));
        ids.sort();
        ids.dedup();
        let repositories: anyhow::Result<_> = ids
            .into_iter()
            .map(|id| Ok(discover::discover(id, &self.repository(id)?.path)))
            .collect();
        let (config, file) = (
            json!(Config {
                repositories: repositories?,
                ..Config::default()
            }),
            self.confined(&self.root.join(FILE))?,
        );
        if writes {
            ensure!(!file.exists(), "{FILE} exists already");
            files::write(&file, pretty(&config))?;
        }
        Ok(config)
    }

    /// Measures the checkout. With `writes`, its scores become those that a change may not worsen.
    pub async fn quality_baseline(&self, writes: bool) -> anyhow::Result<Baseline> {
        let config = self
            .valid_quality_config()?
            .context("there is no quality configuration; run `foundation quality init --write`")?;
        let (mut baseline, _lock) = (
            Baseline::new(),
            files::wait_for_lock(self.lock_file("quality")?).await?,
        );
        for repository in &config.repositories {
            let (measured, is_measured) = (
                repository
                    .measure(
                        CHANGED,
                        &self.repository(&repository.id)?.path,
                        &self.state("logs"),
                    )
                    .await?,
                repository.measures(),
            );
            let scores = measured
                .functions
                .iter()
                .filter(|it| is_measured(&it.path))
                .filter_map(|it| {
                    Some((
                        it.key(),
                        it.crap(measured.coverage.get(&Measure::Coverage)?)?,
                    ))
                });
            let worst = baseline.entry(repository.id.clone()).or_default();
            for (key, crap) in scores {
                let known = worst.entry(key).or_default();
                *known = known.max((crap * 100.0).round() / 100.0);
            }
        }
        if writes {
            files::write(&self.root.join(BASELINE), pretty(&baseline))?;
        }
        Ok(baseline)
    }

    /// The baseline's functions that new code could not get away with, and the exceptions.
    pub fn quality_debt(&self) -> anyhow::Result<Value> {
        let (config, mut baseline) = (
            self.valid_quality_config()?.unwrap_or_default(),
            self.baseline()?,
        );
        baseline.values_mut().for_each(|scores| {
            scores.retain(|_, crap| *crap >= config.policy.crap.maximum_new.get() as f64)
        });
        Ok(json!({"crap": baseline, "exceptions": config.exceptions}))
    }

    /// Measures a change's workspace whatever its risk, and files no receipt.
    pub async fn quality_report(
        &self,
        id: &str,
    ) -> anyhow::Result<BTreeMap<&'static str, Assessment>> {
        let mut run = Run::alone(self, id).await?;
        let mut work = run.valid_work()?;
        let survey = run.survey(&mut work).await?;
        Ok([
            (CHANGED, run.assess(&work, &survey, CHANGED).await?),
            (MUTATION, run.assess(&work, &survey, MUTATION).await?),
        ]
        .into())
    }
}

impl Run<'_> {
    /// A tool that is missing or broken is a violation too.
    async fn assess(
        &mut self,
        work: &Work,
        survey: &Survey,
        capability: &str,
    ) -> anyhow::Result<Assessment> {
        let (config, baseline) = (
            self.project.valid_quality_config()?.unwrap_or_default(),
            self.project.baseline()?,
        );
        let (scratch, mut assessment) = (self.receipt_folder().join("logs"), Assessment::default());
        for (id, place) in work
            .places
            .iter()
            .filter(|(id, _)| survey.edits.get(*id).is_some_and(|it| !it.is_empty()))
        {
            let Some(repository) = config.measuring(id, capability) else {
                assessment.lacks_tools = true;
                assessment.violations.push(config::lack(id, capability));
                continue;
            };
            let patch = place
                .checkout
                .diff(&self.sandbox(id)?.base.tree, survey.content.tree(id), 0)
                .await?;
            files::write(&scratch.join("change.diff"), format!("{patch}\n"))?;
            let (mut changed, is_measured) =
                (reports::changed_lines(&patch), repository.measures());
            for (path, lines) in changed.iter_mut().filter(|(path, _)| path.ends_with(".rs")) {
                lines.split_off(
                    &(rust_code_lines(&files::read_text(&place.folder.join(path))?) + 1),
                );
            }
            changed.retain(|path, lines| is_measured(path) && !lines.is_empty());
            if changed.is_empty() {
                assessment
                    .figures
                    .push(format!("{id}: no measured file has changed"));
                continue;
            }
            match repository
                .measure(capability, &place.folder, &scratch)
                .await
            {
                Ok(measured) => Judge {
                    config: &config,
                    repository: id,
                    baseline: &baseline,
                    changed: &changed,
                    today: chrono::Utc::now().date_naive(),
                }
                .assess(&measured, &mut assessment),
                Err(error) => assessment.violations.push(format!("{error:#}")),
            }
        }
        self.note_by_products(work).await?;
        Ok(assessment)
    }

    pub(super) async fn require_quality(
        &mut self,
        work: &Work,
        survey: &Survey,
        demand: &Demand,
    ) -> Step {
        let Assessment {
            figures,
            violations,
            lacks_tools,
        } = self.assess(work, survey, &demand.capability).await?;
        let is_enforced = self.project.policy.quality.change_gate == ChangeGate::EnforceHighRisk
            || work.plan.capabilities().any(|it| it == demand.capability)
            || self
                .project
                .valid_quality_config()?
                .is_some_and(|it| it.policy.mode == Mode::Enforce);
        let verdict = if is_enforced && !violations.is_empty() {
            Verdict::Fail
        } else {
            Verdict::Pass
        };
        let noted = violations.iter().map(|it| {
            format!(
                "{}: {it}",
                if is_enforced {
                    "violation"
                } else {
                    "not enforced"
                }
            )
        });
        self.file_receipt(
            &demand.name,
            &Receipt {
                is_advisory: !is_enforced && !violations.is_empty(),
                ..Receipt::new(
                    work,
                    demand,
                    verdict,
                    Vec::from_iter(noted.chain(figures)).join("\n"),
                )
            },
        )?;
        if verdict == Verdict::Pass {
            violations
                .into_iter()
                .take(10)
                .for_each(|it| self.warn(format!("{}: {it}", demand.capability)));
            return Ok(());
        }
        if lacks_tools {
            return Err(Next::wait(
                Reason::QualityGate,
                "the user",
                format!("{}, or waive {}", violations.join("; "), demand.capability),
            )
            .into());
        }
        let next = Next::new(
            Action::Repair,
            Reason::QualityGate,
            format!("The change does not meet the {} gate.", demand.capability),
        );
        Err(self.repair(work, next.with("violations", violations), &survey.content))
    }
}
