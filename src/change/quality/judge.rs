//! Holds a change's measurements against the thresholds. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::config::{Config, Measure, Metric};
use super::reports::{Coverage, Function, Mutant};

/// CRAP by repository, then by `file:function`.
pub type Baseline = BTreeMap<String, BTreeMap<String, f64>>;

#[derive(Default)]
pub struct Measured {
    pub coverage: BTreeMap<Measure, Coverage>,
    pub functions: Vec<Function>,
    pub mutants: BTreeMap<Measure, Vec<Mutant>>,
}

#[derive(Debug, Default, Serialize)]
pub struct Assessment {
    pub figures: Vec<String>,
    pub violations: Vec<String>,
    /// Only the user can mend that, in the checkout.
    #[serde(skip)]
    pub lacks_tools: bool,
}

pub struct Judge<'a> {
    pub config: &'a Config,
    pub repository: &'a str,
    pub baseline: &'a Baseline,
    /// The changed lines of the files that are measured.
    pub changed: &'a BTreeMap<String, BTreeSet<u32>>,
    pub today: chrono::NaiveDate,
}

impl Judge<'_> {
    fn is_excepted(&self, metric: Metric, target: &str) -> bool {
        self.config.exceptions.iter().any(|it| {
            it.metric == metric
                && &*it.repository == self.repository
                && &*it.target == target
                && it.expires >= self.today
        })
    }

    pub fn assess(&self, measured: &Measured, into: &mut Assessment) {
        let policy = &self.config.policy;
        for (measure, coverage) in &measured.coverage {
            let least = match measure {
                Measure::IntegrationCoverage => policy.coverage.integration_changed_minimum.get(),
                Measure::JourneyCoverage => policy.coverage.critical_journey_minimum.get(),
                _ => policy.coverage.unit_changed_minimum.get(),
            };
            let mut lines = Vec::new();
            for (path, changed) in self
                .changed
                .iter()
                .filter(|(path, _)| !self.is_excepted(Metric::Coverage, path))
            {
                match coverage.get(path) {
                    Some(hits) => lines.extend(
                        changed
                            .iter()
                            .filter_map(|line| Some((format!("{path}:{line}"), *hits.get(line)?))),
                    ),
                    None => into.violations.push(format!(
                        "{path} is unmapped: the {measure} report does not have it"
                    )),
                }
            }
            self.hold_share(&format!("{measure} of changed lines"), &lines, least, into);
        }
        for (measure, mutants) in &measured.mutants {
            let is_semantic = *measure == Measure::SemanticMutation;
            let counts = |it: &&Mutant| {
                (is_semantic
                    || self
                        .changed
                        .get(&it.path)
                        .is_some_and(|lines| lines.contains(&it.line)))
                    && !self.is_excepted(Metric::Mutation, &it.path)
            };
            let kills = Vec::from_iter(
                mutants
                    .iter()
                    .filter(counts)
                    .map(|it| (format!("{}:{}", it.path, it.line), it.is_killed)),
            );
            let least = if is_semantic {
                policy.mutation.semantic_kill_rate.get()
            } else {
                policy.mutation.changed_code_target.get()
            };
            self.hold_share(&format!("{measure} kills"), &kills, least, into);
        }
        let is_changed = |it: &&Function| {
            self.changed.get(&it.path).is_some_and(|lines| {
                lines
                    .range(it.start_line..=it.end_line.max(it.start_line))
                    .next()
                    .is_some()
            })
        };
        measured
            .functions
            .iter()
            .filter(is_changed)
            .for_each(|it| self.hold_function(it, measured.coverage.get(&Measure::Coverage), into));
    }

    fn hold_share(
        &self,
        what: &str,
        items: &[(String, bool)],
        least: usize,
        into: &mut Assessment,
    ) {
        let missed = Vec::from_iter(items.iter().filter(|it| !it.1).map(|it| it.0.as_str()));
        let met = items.len() - missed.len();
        let figure = format!("{}: {what}: {met} of {}", self.repository, items.len());
        if met * 100 < least * items.len() {
            into.violations.push(format!(
                "{figure}, under {least}%; missed {}",
                missed[..missed.len().min(20)].join(", ")
            ));
        }
        into.figures.push(figure);
    }

    fn hold_function(
        &self,
        function: &Function,
        coverage: Option<&Coverage>,
        into: &mut Assessment,
    ) {
        let (policy, key) = (&self.config.policy, function.key());
        let counts =
            |metric| !self.is_excepted(metric, &key) && !self.is_excepted(metric, &function.path);
        let most = policy.complexity.maximum_changed.get();
        if function.complexity as usize > most && counts(Metric::Complexity) {
            into.violations.push(format!(
                "{key} has complexity {}, over {most}",
                function.complexity
            ));
        }
        let (crap, most) = (
            coverage.and_then(|it| function.crap(it)),
            policy.crap.maximum_new.get() as f64,
        );
        let violation = match (
            crap,
            self.baseline
                .get(self.repository)
                .and_then(|it| it.get(&key)),
        ) {
            (None, _) => Some(format!("{key} is unmapped: no coverage is known for it")),
            (Some(crap), Some(before)) => (policy.crap.reject_regression && crap > before + 0.01)
                .then(|| format!("{key} has CRAP {crap:.1}, up from {before:.1}")),
            (Some(crap), None) => (crap >= most)
                .then(|| format!("{key} has CRAP {crap:.1}, and must stay under {most}")),
        };
        into.violations
            .extend(violation.filter(|_| counts(Metric::Crap)));
        into.figures.extend(
            crap.map(|crap| format!("{key}: complexity {}, CRAP {crap:.1}", function.complexity)),
        );
    }
}
