//! Reads what test runners and benchmarks say. Pure.

use std::collections::BTreeMap;

use serde_json::Value;

/// The number just before or after `word` in a line, as in "3 passed" and "pass 3".
fn count_beside(words: &[&str], word: &str, offset: isize) -> Option<u64> {
    let at = words.iter().position(|it| *it == word)?;
    words.get(at.checked_add_signed(offset)?)?.parse().ok()
}

fn words_of(line: &str) -> Vec<&str> {
    line.split(|it: char| it.is_whitespace() || ",;=()".contains(it))
        .filter(|it| !it.is_empty())
        .collect()
}

/// How many tests a line of summary says have passed.
fn passed_in(line: &str) -> Option<u64> {
    let words = words_of(line);
    let passed = count_beside(&words, "passed", -1);
    match words[..] {
        // cargo, nextest, Jest and Vitest
        ["test", "result:", ..] | ["Summary", "[", ..] => passed,
        [
            "Tests:" | "Tests",
            _,
            "passed" | "failed" | "skipped" | "todo",
            ..,
        ] => passed.or(Some(0)),
        // node --test and TAP, Mocha, unittest, RSpec, PHPUnit
        ["#" | "ℹ", "pass", count]
        | [count, "passing", ..]
        | ["Ran", count, "test" | "tests", "in", _]
        | [count, "example" | "examples", _, ..]
        | ["OK", count, "test" | "tests", ..] => count.parse().ok(),
        // go test names no count
        ["ok", _, .., "[no", "tests", "to", "run]"] | ["?", _, "[no", "test", "files]"] => Some(0),
        ["ok", package, time, ..]
            if package.parse::<u64>().is_err() && (time == "cached" || time.ends_with('s')) =>
        {
            Some(1)
        }
        // pytest
        ["no", "tests", "ran", ..] | ["No", "tests" | "test", "found" | "files", ..] => Some(0),
        [
            count,
            "passed" | "failed" | "skipped" | "deselected",
            ..,
            "in",
            _,
        ] if count.parse::<u64>().is_ok() => passed.or(Some(0)),
        _ => None,
    }
}

/// None if the output is from no runner that is known.
pub fn tests_passed(output: &str) -> Option<u64> {
    output
        .lines()
        .filter_map(passed_in)
        .reduce(u64::saturating_add)
}

/// Whether a runner's summary reports a failure, which a wrapper's exit code can hide.
pub fn reports_failure(output: &str) -> bool {
    let has_failures = |line: &&str| {
        let words = words_of(line);
        count_beside(&words, "failed", -1) > Some(0)
            || matches!(words[..], ["#" | "ℹ", "fail", count] | [count, "failing"] if count != "0")
    };
    // Only the last summary, since a test may print another runner's output.
    output
        .lines()
        .rfind(|it| passed_in(it).is_some() || has_failures(it) && words_of(it).len() <= 3)
        .filter(has_failures)
        .is_some()
}

/// The tests that ran, from JUnit XML, or from JSON as Jest and Mocha write it.
pub fn tests_in_report(report: &str) -> Option<u64> {
    match serde_json::from_str::<Value>(report) {
        Ok(json) => ["/numPassedTests", "/stats/passes", "/passed"]
            .iter()
            .find_map(|it| json.pointer(it)?.as_u64()),
        Err(_) => report.contains("<testsuite").then(|| {
            report
                .matches("<testcase")
                .count()
                .saturating_sub(report.matches("<skipped").count()) as u64
        }),
    }
}

/// The claims that passing tests of a Playwright JSON report are annotated with.
pub fn annotated_claims(node: &Value) -> Vec<&str> {
    let each = |name: &str| node[name].as_array().into_iter().flatten();
    let own = each("annotations")
        .filter(|it| it["type"] == "claim" && node["status"] == "expected")
        .filter_map(|it| it["description"].as_str());
    own.chain(
        ["suites", "specs", "tests"]
            .into_iter()
            .flat_map(each)
            .flat_map(annotated_claims),
    )
    .collect()
}

/// Each figure of a benchmark's report that is missing or over its budget.
pub fn over_budget(report: &Value, budgets: &BTreeMap<String, f64>) -> Vec<String> {
    let problem = |(name, most): (&String, &f64)| match report[name].as_f64() {
        Some(figure) => (figure > *most).then(|| format!("{name} is {figure}, over {most}")),
        None => Some(format!("the report has no number {name}")),
    };
    budgets.iter().filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_of_common_runners_are_counted() {
        for (output, count) in [
            (
                "test result: ok. 0 passed; 0 failed; 3 filtered out\ntest result: ok. 2 passed; 0 failed",
                Some(2),
            ),
            ("test result: ok. 0 passed; 0 failed; 1 ignored", Some(0)),
            (
                "Test Suites: 1 passed, 1 total\nTests:       1 skipped, 4 passed, 5 total",
                Some(4),
            ),
            ("Tests:       5 skipped, 5 total", Some(0)),
            (
                " Test Files  1 passed (1)\n      Tests  3 passed (3)",
                Some(3),
            ),
            ("ok 1 - adds\n# tests 1\n# pass 1\n# fail 0", Some(1)),
            ("  12 passing (9ms)", Some(12)),
            ("Ran 0 tests in 0.000s\n\nOK", Some(0)),
            ("===== 7 passed, 1 warning in 0.03s =====", Some(7)),
            ("2 skipped in 0.01s", Some(0)),
            ("ok  \texample.com/a\t0.002s [no tests to run]", Some(0)),
            (
                "?   \texample.com/b\t[no test files]\nok  \texample.com/a\t(cached)",
                Some(1),
            ),
            ("All checks passed!", None),
        ] {
            assert_eq!(tests_passed(output), count, "{output}");
            assert!(!reports_failure(output), "{output}");
        }
        assert!(
            [
                "1 failed, 1 passed in 0.1s",
                "# pass 3\n# fail 1",
                "  2 passing\n  1 failing"
            ]
            .into_iter()
            .all(reports_failure)
        );
    }
}
