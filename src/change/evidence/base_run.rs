//! Runs the new tests on the old code. Tests that pass there prove nothing about the change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::bench::Bench;
use super::providers::{holding_resources, named, take_wave};
use super::{Receipt, Verdict};
use crate::change::answer::{Action, Failure, Next, Reason, Step};
use crate::change::git::{Edit, EditKind};
use crate::change::run::{Demand, Run, Survey, Work};
use crate::change::sandbox::Place;
use crate::files;
use crate::files::confined;

pub fn is_test_file(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = name.rsplit_once('.').map_or(name, |it| it.0);
    folders.split('/').any(|it| {
        [
            "test",
            "tests",
            "__tests__",
            "spec",
            "e2e",
            "testdata",
            "fixtures",
            "__snapshots__",
        ]
        .contains(&it)
    }) || stem
        .split(['.', '_', '-'])
        .any(|it| ["test", "tests", "conftest"].contains(&it))
        || [".spec", "_spec", "Test", "Tests"]
            .iter()
            .any(|it| stem.ends_with(it))
}

/// A Rust file's code, and the test module that ends it.
fn split_rust(text: &str) -> (&str, &str) {
    let opens_module = |at: &usize| {
        text[*at..]
            .lines()
            .skip(1)
            .find(|it| !it.starts_with("#[") && !it.is_empty())
            .is_some_and(|it| it.contains("mod ") && it.trim_end().ends_with('{'))
    };
    let starts = text
        .match_indices("#[cfg(test)]")
        .map(|it| it.0)
        .filter(|at| *at == 0 || text[..*at].ends_with('\n'));
    text.split_at(starts.into_iter().find(opens_module).unwrap_or(text.len()))
}

pub fn rust_code_lines(text: &str) -> u32 {
    split_rust(text).0.lines().count() as u32
}

#[derive(Default)]
struct NewTests {
    paths: Vec<String>,
    /// A new Rust file holds tests of its own code, which the old code cannot even compile.
    need_new_code: bool,
}

/// Gives the old code in `spare` the change's tests, and nothing else of it.
fn copy_tests(place: &Place, spare: &Path, edits: &[Edit]) -> anyhow::Result<NewTests> {
    let mut tests = NewTests::default();
    for Edit { path, kind } in edits {
        let (new, old) = (place.folder.join(path), spare.join(path));
        if is_test_file(path) {
            confined(spare, old.parent().unwrap_or(spare))?;
            crate::change::land::put(
                Some(&new)
                    .filter(|_| *kind != EditKind::Deleted)
                    .map(|it| it.as_path()),
                &old,
            )?;
            tests
                .paths
                .extend((*kind != EditKind::Deleted).then(|| path.clone()));
        } else if path.ends_with(".rs") && *kind != EditKind::Deleted {
            let (before, after) = (
                files::read_text(&old).unwrap_or_default(),
                files::read_text(&new)?,
            );
            let ((code, old_tests), (_, new_tests)) = (split_rust(&before), split_rust(&after));
            if *kind == EditKind::Added {
                tests.need_new_code |= new_tests.contains("test]");
            } else if old_tests != new_tests {
                files::write(&confined(spare, &old)?, format!("{code}{new_tests}"))?;
                tests.paths.push(path.clone());
            }
        }
    }
    Ok(tests)
}

async fn remove_spares(work: &Work) -> anyhow::Result<()> {
    for place in work.places.values() {
        place
            .checkout
            .remove_worktree(&place.spare_folder())
            .await?;
    }
    Ok(())
}

impl Run<'_> {
    pub async fn require_discrimination(
        &mut self,
        work: &Work,
        survey: &Survey,
        demand: &Demand,
    ) -> Step {
        let known = self.valid_receipt(demand).ok();
        let receipt = match known {
            Some(receipt) => receipt,
            None => {
                let judged = self.run_on_old_code(work, survey).await;
                remove_spares(work).await?;
                let (verdict, observation) = judged?;
                let receipt = Receipt::new(work, demand, verdict, observation);
                self.file_receipt(&demand.name, &receipt)?;
                receipt
            }
        };
        if receipt.status == Verdict::Pass {
            return Ok(());
        }
        let message = "The tests pass without the change, so they do not prove it. Add a test that fails on the old code. If none can be written, tell the user, who may waive discrimination.";
        let next = Next::new(Action::Repair, Reason::TestsNotDiscriminating, message)
            .with("observation", receipt.observation)
            .with("logs", self.receipt_folder().join("old-code"));
        Err(self.repair(work, next, &survey.content))
    }

    /// A second worktree of each repository's base, set up like the first.
    async fn old_code(&mut self, work: &Work) -> Step<BTreeMap<String, PathBuf>> {
        let mut folders = BTreeMap::new();
        for (id, place) in &work.places {
            let spare = place.spare_folder();
            place
                .checkout
                .add_worktree(&spare, &self.sandbox(id)?.base.commit)
                .await?;
            if let Some(failure) = place.set_up(self.project, &spare).await? {
                let next = failure.next(&spare).with("note", "This was a second workspace, with the old code. Its setup must work without the change.");
                return Err(self.repair(work, next, &()));
            }
            folders.insert(id.clone(), spare);
        }
        Ok(folders)
    }

    /// Whether a provider passes without any of the change, its tests included.
    pub async fn passed_before(&mut self, work: &Work, demand: &Demand) -> Step<bool> {
        let run = async {
            let folders = self.old_code(work).await?;
            Step::Ok(
                Bench::new(self, work, folders, true)?
                    .run(&named(&[demand]))
                    .await?,
            )
        };
        let outcomes = run.await;
        remove_spares(work).await?;
        Ok(outcomes?.iter().all(|it| it.verdict == Verdict::Pass))
    }

    async fn run_on_old_code(&mut self, work: &Work, survey: &Survey) -> Step<(Verdict, String)> {
        let (folders, mut tests) = (self.old_code(work).await?, BTreeMap::new());
        for (id, edits) in &survey.edits {
            let place = work.place(id)?;
            tests.insert(id, copy_tests(place, &place.spare_folder(), edits)?);
        }
        let is_test = |it: &&Demand| {
            it.runnable().is_some_and(|it| !it.command.is_empty())
                && ["test", "integration", "browser"].contains(&it.capability.as_str())
        };
        let (bench, mut waiting) = (
            Bench::new(self, work, folders, true)?,
            Vec::from_iter(survey.demands.iter().filter(is_test)),
        );
        let (mut failing, mut passing): (Vec<Failure>, Vec<Failure>) = Default::default();
        while !waiting.is_empty() {
            let wave = take_wave(&mut waiting);
            for outcome in
                holding_resources(self.project, &self.id, &wave, bench.run(&named(&wave))).await?
            {
                if outcome.verdict == Verdict::Pass {
                    &mut passing
                } else {
                    &mut failing
                }
                .push(outcome.failure);
            }
        }
        // Each task that brought tests must have its own command fail. Otherwise any one will do.
        let brought_tests = |check: &Failure| {
            let mut tasks = work.plan.tasks.iter().filter(|it| {
                it.changes_behaviour()
                    && !it.paths.is_empty()
                    && work.plan.verifier(it).0 == check.name
            });
            tasks.any(|task| {
                tests.get(&task.repository).is_some_and(|it| {
                    !it.need_new_code && it.paths.iter().map(String::as_str).any(task.scope())
                })
            })
        };
        let commands = |checks: &[Failure]| {
            Vec::from_iter(
                checks
                    .iter()
                    .map(|it| format!("`{}` ({})", it.command, it.problem)),
            )
            .join(", ")
        };
        let vacuous = Vec::from_iter(passing.iter().filter(|it| brought_tests(it)).cloned());
        Ok(match (&vacuous[..], &failing[..]) {
            ([], [_, ..]) => (
                Verdict::Pass,
                format!("fails on the old code: {}", commands(&failing)),
            ),
            ([], []) if tests.values().any(|it| it.need_new_code) => (
                Verdict::Pass,
                "the new tests are inside a new source file, so they cannot run on the old code"
                    .to_owned(),
            ),
            ([], []) => (
                Verdict::Fail,
                format!("passes on the old code: {}", commands(&passing)),
            ),
            _ => (
                Verdict::Fail,
                format!("passes on the old code: {}", commands(&vacuous)),
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_told_from_code() {
        for test in [
            "tests/a.rs",
            "pkg/a_test.go",
            "test_a.py",
            "src/a.spec.ts",
            "src/a.test.js",
            "src/rank/tests.rs",
            "FooTest.java",
            "test.js",
        ] {
            assert!(is_test_file(test), "{test}");
        }
        for code in ["src/latest.rs", "src/contest/a.py", "spec.rs", "attest.js"] {
            assert!(!is_test_file(code), "{code}");
        }
        let code = "#[cfg(test)]\nuse a::b;\nfn f() {}\n";
        assert_eq!(
            split_rust(&format!("{code}#[cfg(test)]\nmod tests {{\n}}\n")).0,
            code
        );
    }
}
