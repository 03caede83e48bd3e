//! What a change has spent, and the windows that bound it. Usage that nobody measured is unknown, never zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Project;
use super::answer::{Next, Reason, Step};
use super::plan::documents::Lane;
use super::policy::words;
use super::project::read_json;
use super::run::{Question, Run, Work};
use super::state::Implementer;
use super::transcript::Cursor;

const FILE: &str = "usage.json";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub tokens: Option<u64>,
    pub requests: Option<u64>,
}

impl std::ops::Add for Spent {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            tokens: sum(self.tokens, other.tokens),
            requests: sum(self.requests, other.requests),
        }
    }
}

/// Apart from each change's state, so that usage can arrive while a change is being proven.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Books {
    pub changes: BTreeMap<String, Account>,
    pub transcripts: BTreeMap<String, Cursor>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub sources: BTreeMap<String, Spent>,
    /// The host sessions that worked on it.
    pub hosts: Vec<Implementer>,
}

impl Account {
    pub fn charge(&mut self, source: &str, spent: Spent) {
        let entry = self.sources.entry(source.to_owned()).or_default();
        *entry = *entry + spent;
    }

    pub fn total(&self) -> Spent {
        self.sources
            .values()
            .fold(Spent::default(), |sum, it| sum + *it)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Windows {
    /// What had been spent when this window opened.
    start: Spent,
    has_had_automatic: bool,
    continuations: usize,
}

words! {
    Mode { Unknown, Normal, BudgetWarning, CompletionOnly, Exhausted }
}

#[derive(Debug, Serialize)]
pub struct Standing {
    pub mode: Mode,
    pub window: usize,
    pub spent: Spent,
    pub limit: Spent,
    pub percent: Option<u64>,
}

impl Windows {
    fn standing(&self, total: Spent, limit: Spent) -> Standing {
        let since = |total: Option<u64>, start: Option<u64>| {
            Some(total?.saturating_sub(start.unwrap_or(0)))
        };
        let spent = Spent {
            tokens: since(total.tokens, self.start.tokens),
            requests: since(total.requests, self.start.requests),
        };
        let share =
            |spent: Option<u64>, limit: Option<u64>| spent?.saturating_mul(100).checked_div(limit?);
        let percent = share(spent.tokens, limit.tokens).max(share(spent.requests, limit.requests));
        let mode = match percent {
            None => Mode::Unknown,
            Some(100..) => Mode::Exhausted,
            Some(85..) => Mode::CompletionOnly,
            Some(70..) => Mode::BudgetWarning,
            Some(_) => Mode::Normal,
        };
        Standing {
            mode,
            window: 1 + usize::from(self.has_had_automatic) + self.continuations,
            spent,
            limit,
            percent,
        }
    }
}

impl Project {
    /// Tokens from the provider's cache are left out, as they are of a transcript.
    pub(super) fn charge_review(
        &self,
        id: &str,
        usage: crate::providers::generation::Usage,
        requests: u32,
    ) -> anyhow::Result<()> {
        let tokens = u64::from(usage.input_tokens.saturating_sub(usage.cached_tokens))
            + u64::from(usage.output_tokens);
        if tokens > 0 {
            self.charge(
                id,
                "reviewers",
                Spent {
                    tokens: Some(tokens),
                    requests: Some(requests.into()),
                },
            )?;
        }
        Ok(())
    }

    pub(super) fn account(&self, id: &str) -> anyhow::Result<Account> {
        Ok(read_json::<Books>(&self.state(FILE))?
            .and_then(|mut books| books.changes.remove(id))
            .unwrap_or_default())
    }

    pub(super) fn in_books<R>(&self, edit: impl FnOnce(&mut Books) -> R) -> anyhow::Result<R> {
        self.update(FILE, edit)
    }

    pub(super) fn charge(&self, id: &str, source: &str, spent: Spent) -> anyhow::Result<()> {
        self.in_books(|books| {
            books
                .changes
                .entry(id.to_owned())
                .or_default()
                .charge(source, spent)
        })
    }

    /// Adds usage that the caller measured, and returns the total.
    pub fn add_usage(&self, id: &str, spent: Spent) -> anyhow::Result<Spent> {
        self.check_known(id)?;
        anyhow::ensure!(
            spent.tokens.max(spent.requests) > Some(0),
            "give tokens or requests above zero; unknown usage is not zero"
        );
        self.charge(id, "reported", spent)?;
        self.audit(id, "usage-reported", json!(spent))?;
        Ok(self.account(id)?.total())
    }

    pub(super) fn budget_standing(
        &self,
        work: &Work,
        windows: &Windows,
    ) -> anyhow::Result<Standing> {
        let execution = &self.policy.execution;
        let (tokens, requests) = match work.route.lane {
            Lane::Rapid => (
                execution.token_budgets.rapid.get(),
                execution.request_budgets.rapid.get(),
            ),
            Lane::Standard => (
                execution.token_budgets.standard.get(),
                execution.request_budgets.standard.get(),
            ),
        };
        let scaled =
            |limit: usize| Some((limit as f64 * work.plan.facts.size.budget_factor()) as u64);
        Ok(windows.standing(
            self.account(&work.plan.id)?.total(),
            Spent {
                tokens: scaled(tokens),
                requests: scaled(requests),
            },
        ))
    }
}

impl Run<'_> {
    /// Comes before any work for a model. Checks that need none go on whatever has been spent.
    pub(super) fn afford(&mut self, work: &Work) -> Step<Standing> {
        let project = self.project;
        if project.budget_standing(work, &self.state.windows)?.mode == Mode::Exhausted {
            if !self.state.windows.has_had_automatic {
                self.state.windows = Windows {
                    start: project.account(&self.id)?.total(),
                    has_had_automatic: true,
                    continuations: 0,
                };
                self.audit("budget-window-opened", json!({"automatic": true}))?;
                self.warn(
                    "the first budget window is spent, and the one automatic window is now open",
                );
            } else if self.has_window_left() {
                self.ask(
                    Question::new(
                        Reason::Spend,
                        "The budget window is spent, and work for a model remains.",
                        self.state.windows.continuations,
                    )
                    .option("continue", "Open another window of the same size"),
                )?;
                self.open_window()?;
            } else {
                return Err(Next::wait(Reason::Spend, "the user", "every budget window is spent; raise execution.maxContinuationWindows or the budgets, or abandon the change").into());
            }
        }
        Ok(project.budget_standing(work, &self.state.windows)?)
    }

    pub(super) fn has_window_left(&self) -> bool {
        self.state.windows.continuations
            < self.project.policy.execution.max_continuation_windows.get()
    }

    pub(super) fn open_window(&mut self) -> anyhow::Result<()> {
        let windows = &mut self.state.windows;
        windows.start = self.project.account(&self.id)?.total();
        windows.continuations +=
            usize::from(std::mem::replace(&mut windows.has_had_automatic, true));
        self.audit(
            "budget-window-opened",
            json!({"continuation": self.state.windows.continuations}),
        )
    }

    /// What a packet says about spend, if the policy lets it.
    pub(super) fn with_budget(&mut self, next: Next, standing: &Standing) -> Next {
        if !self.project.policy.execution.budget_watchdog {
            return next;
        }
        match standing.mode {
            Mode::BudgetWarning => self.warn("budget-warning: 70% of the window is spent"),
            Mode::CompletionOnly => self.warn("completion-only: 85% of the window is spent, so finish the open tasks and explore nothing new"),
            _ => {}
        }
        next.with("budget", standing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fuller_dimension_sets_the_mode_and_an_unmeasured_one_is_not_zero() {
        let mode = |tokens, requests| {
            Windows::default()
                .standing(
                    Spent { tokens, requests },
                    Spent {
                        tokens: Some(1000),
                        requests: Some(100),
                    },
                )
                .mode
        };
        assert_eq!(mode(None, None), Mode::Unknown);
        assert_eq!(mode(Some(699), None), Mode::Normal);
        assert_eq!(mode(Some(700), Some(1)), Mode::BudgetWarning);
        assert_eq!(mode(Some(1), Some(85)), Mode::CompletionOnly);
        assert_eq!(mode(Some(u64::MAX), None), Mode::Exhausted);
    }
}
