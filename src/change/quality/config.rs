//! `quality/foundation-quality.json`: how each repository measures quality, and the thresholds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{Days, NaiveDate, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::change::Project;
use crate::change::faults::{Faults, Text};
use crate::change::plan::tasks::ROOT;
use crate::change::policy::{sections, words};
use crate::count::Count;
use crate::files;
use crate::files::is_inside;

pub const FILE: &str = "quality/foundation-quality.json";
const LONGEST_EXCEPTION: Days = Days::new(90);

words! {
    Mode { Report, Enforce }
    Measure { Coverage, IntegrationCoverage, JourneyCoverage, Complexity, Mutation, SemanticMutation }
    Format { Lcov, LizardCsv, CanonicalFunctions, GenericMutationJson, CargoMutants }
    Metric { Coverage, Complexity, Crap, Mutation }
}

sections! {
    Config { version: Count<1, 1, 1>, policy: Thresholds, repositories: Vec<Repository>, exceptions: Vec<Exception> }
    Thresholds { mode: Mode = Mode::Report, coverage: Coverage, complexity: Complexity, crap: Crap, mutation: Mutation }
    Coverage { unit_changed_minimum: Count<0, 100, 80>, integration_changed_minimum: Count<0, 100, 70>, critical_journey_minimum: Count<0, 100, 50> }
    Complexity { maximum_changed: Count<1, 10_000, 30> }
    Crap { maximum_new: Count<1, 100_000, 30>, reject_regression: bool = true }
    Mutation { changed_code_target: Count<0, 100, 70>, semantic_kill_rate: Count<0, 100, 100> }
    Repository {
        id: String = ROOT.to_owned(),
        /// Languages, whose files are measured unless `include` is given.
        profiles: Vec<Profile>,
        include: Vec<String>,
        exclude: Vec<String>,
        providers: BTreeMap<Measure, Tool>,
    }
}

words! {
    Profile { Rust, Javascript, Typescript, Python, Go, Php }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tool {
    pub command: Vec<String>,
    pub adapter: Format,
    /// The file that the command writes. If not given, it prints its report.
    pub output: Option<PathBuf>,
    #[serde(default)]
    pub timeout_ms: Count<1, 86_400_000, 1_800_000>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exception {
    pub id: Text,
    pub repository: Text,
    /// A file, or `file:function`.
    pub target: Text,
    pub metric: Metric,
    pub reason: Text,
    pub risk: Text,
    pub owner: Text,
    pub approved_by: Text,
    pub tracking_issue: Text,
    pub compensating_evidence: Value,
    pub expires: NaiveDate,
}

impl Profile {
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["rs"],
            Self::Javascript => &["js", "jsx", "mjs", "cjs"],
            Self::Typescript => &["ts", "tsx", "mts"],
            Self::Python => &["py"],
            Self::Go => &["go"],
            Self::Php => &["php"],
        }
    }
}

impl Measure {
    pub fn is_mutation(self) -> bool {
        matches!(self, Self::Mutation | Self::SemanticMutation)
    }

    fn formats(self) -> &'static [Format] {
        match self {
            Self::Complexity => &[Format::LizardCsv, Format::CanonicalFunctions],
            Self::Mutation | Self::SemanticMutation => {
                &[Format::GenericMutationJson, Format::CargoMutants]
            }
            _ => &[Format::Lcov],
        }
    }
}

fn needed_for(capability: &str) -> &'static [Measure] {
    if capability == super::MUTATION {
        &[Measure::Mutation]
    } else {
        &[Measure::Coverage, Measure::Complexity]
    }
}

pub fn lack(repository: &str, capability: &str) -> String {
    let needed =
        Vec::from_iter(needed_for(capability).iter().map(Measure::to_string)).join(" and ");
    format!(
        "{FILE} needs profiles and a provider of {needed} for {repository}; `foundation quality init` prints the usual ones"
    )
}

impl Config {
    /// The repository's entry, if it has all that a capability needs.
    pub fn measuring(&self, id: &str, capability: &str) -> Option<&Repository> {
        let has_tools = |it: &Repository| {
            needed_for(capability)
                .iter()
                .all(|measure| it.providers.contains_key(measure))
        };
        self.repositories
            .iter()
            .find(|it| it.id == id && has_tools(it) && it.profiles.len() + it.include.len() > 0)
    }
}

impl Project {
    /// From the checkout, so that a change cannot relax its own gate.
    pub(in crate::change) fn quality_config(
        &self,
        faults: &mut Faults,
    ) -> anyhow::Result<Option<Config>> {
        let file = self.confined(&self.root.join(FILE))?;
        if !file.exists() {
            return Ok(None);
        }
        let config: Config = faults.read(FILE, &files::read_text(&file)?);
        for (at, repository) in config.repositories.iter().enumerate() {
            if self.repository(&repository.id).is_err() {
                faults.add(
                    FILE,
                    format!("$.repositories[{at}].id"),
                    "the project has no such repository",
                    "Use root, or an id of openspec/repositories.yaml",
                );
            }
            for (measure, tool) in &repository.providers {
                let path = format!("$.repositories[{at}].providers.{measure}");
                if !measure.formats().contains(&tool.adapter) {
                    faults.add(
                        FILE,
                        format!("{path}.adapter"),
                        format!("{} does not measure {measure}", tool.adapter),
                        format!("Use one of {}", json!(measure.formats())),
                    );
                }
                if tool.command.is_empty()
                    || tool.output.as_deref().is_some_and(|it| !is_inside(it))
                {
                    faults.add(
                        FILE,
                        path,
                        "it has no command, or its output is outside the repository",
                        "Give the command as an array, and a path from the repository's root",
                    );
                }
            }
        }
        for (at, exception) in config.exceptions.iter().enumerate() {
            if exception.target.contains(['*', '?']) {
                faults.add(
                    FILE,
                    format!("$.exceptions[{at}].target"),
                    "an exception cannot be a glob",
                    "Name one file, or file:function",
                );
            }
            match Utc::now().date_naive() {
                today if exception.expires < today => faults.warn(format!(
                    "the quality exception {} has expired",
                    exception.id
                )),
                today if exception.expires > today + LONGEST_EXCEPTION => faults.add(
                    FILE,
                    format!("$.exceptions[{at}].expires"),
                    "this is more than 90 days away",
                    "Use an earlier date",
                ),
                _ => {}
            }
        }
        Ok(Some(config))
    }
}
