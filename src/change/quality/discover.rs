//! Guesses a repository's quality tools from its files.

use super::config::*;
use crate::count::Count;
use std::path::{Path, PathBuf};

/// The usual tools for the languages that a folder's manifests show.
pub fn discover(id: &str, folder: &Path) -> Repository {
    let tool = |line: &str, adapter, output: Option<&str>| Tool {
        command: crate::change::shell::words(line),
        adapter,
        output: output.map(PathBuf::from),
        timeout_ms: Count::default(),
    };
    let lcov = |line, output| (Measure::Coverage, tool(line, Format::Lcov, Some(output)));
    let has = |name: &str| folder.join(name).exists();
    let (profiles, mut providers) = if has("Cargo.toml") {
        let mutants = tool(
            "cargo mutants --in-diff \"$FOUNDATION_DIFF_FILE\" --output target",
            Format::CargoMutants,
            Some("target/mutants.out/outcomes.json"),
        );
        (
            vec![Profile::Rust],
            vec![
                lcov(
                    "cargo llvm-cov --lcov --output-path target/lcov.info",
                    "target/lcov.info",
                ),
                (Measure::Mutation, mutants),
            ],
        )
    } else if has("package.json") {
        let mutants = tool(
            "npx --no -- stryker run --reporters json",
            Format::GenericMutationJson,
            Some("reports/mutation/mutation.json"),
        );
        (
            vec![Profile::Javascript, Profile::Typescript],
            vec![
                lcov(
                    "npx --no -- c8 --reporter=lcovonly npm test",
                    "coverage/lcov.info",
                ),
                (Measure::Mutation, mutants),
            ],
        )
    } else if has("pyproject.toml") || has("setup.py") {
        (
            vec![Profile::Python],
            vec![lcov(
                "python3 -m coverage run -m pytest && python3 -m coverage lcov -o coverage.lcov",
                "coverage.lcov",
            )],
        )
    } else if has("go.mod") {
        (
            vec![Profile::Go],
            vec![lcov(
                "go test -coverprofile=cover.out ./... && gcov2lcov -infile=cover.out -outfile=coverage.lcov",
                "coverage.lcov",
            )],
        )
    } else {
        Default::default()
    };
    providers.push((
        Measure::Complexity,
        tool(
            "lizard --csv -x './target/*' -x '*/node_modules/*' .",
            Format::LizardCsv,
            None,
        ),
    ));
    Repository {
        id: id.to_owned(),
        profiles,
        providers: providers.into_iter().collect(),
        ..Repository::default()
    }
}
