//! Reads diffs and the reports of coverage, complexity and mutation tools. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::config::Format;

/// Whether each line that can run did, by file.
pub type Coverage = BTreeMap<String, BTreeMap<u32, bool>>;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    pub path: String,
    pub name: String,
    pub start_line: u32,
    pub end_line: u32,
    pub complexity: u32,
}

#[derive(Debug, Clone)]
pub struct Mutant {
    pub path: String,
    pub line: u32,
    pub is_killed: bool,
}

/// Tools name files from the root, from `./`, or in full.
fn relative(root: &Path, path: &str) -> String {
    let path = Path::new(path.trim());
    path.strip_prefix(root)
        .or(path.strip_prefix("."))
        .unwrap_or(path)
        .to_string_lossy()
        .into_owned()
}

/// The lines that a patch without context adds or alters, by file.
pub fn changed_lines(patch: &str) -> BTreeMap<String, BTreeSet<u32>> {
    let (mut changed, mut file, mut is_header) =
        (BTreeMap::<String, BTreeSet<u32>>::new(), "", false);
    for line in patch.lines() {
        is_header |= line.starts_with("diff --git ");
        if let Some(path) = line.strip_prefix("+++ b/").filter(|_| is_header) {
            file = path.trim_end_matches('\t');
        } else if let Some(range) = line
            .strip_prefix("@@ ")
            .and_then(|it| it.split(' ').nth(1)?.strip_prefix('+'))
        {
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            let (start, count): (u32, u32) =
                (start.parse().unwrap_or(0), count.parse().unwrap_or(0));
            is_header = false;
            if count > 0 {
                changed
                    .entry(file.to_owned())
                    .or_default()
                    .extend(start..start + count);
            }
        }
    }
    changed
}

pub fn coverage(root: &Path, lcov: &str) -> anyhow::Result<Coverage> {
    let (mut coverage, mut file) = (Coverage::new(), String::new());
    for (line, number) in lcov.lines().map(str::trim).zip(1..) {
        if let Some(path) = line.strip_prefix("SF:") {
            file = relative(root, path);
            coverage.entry(file.clone()).or_default();
        } else if let Some(record) = line.strip_prefix("DA:") {
            let mut fields = record.split(',').map(str::trim);
            let read = fields
                .next()
                .and_then(|it| Some((it.parse().ok()?, fields.next()?.parse::<f64>().ok()?)));
            let (at, hits) = read.with_context(|| format!("line {number} is not DA:line,hits"))?;
            *coverage
                .entry(file.clone())
                .or_default()
                .entry(at)
                .or_default() |= hits > 0.0;
        }
    }
    ensure!(
        !coverage.is_empty(),
        "it has no SF: record, so it is not LCOV"
    );
    Ok(coverage)
}

pub fn functions(root: &Path, format: Format, report: &str) -> anyhow::Result<Vec<Function>> {
    let mut functions: Vec<Function> = if format == Format::CanonicalFunctions {
        serde_path_to_error::deserialize(&serde_json::from_str::<Value>(report)?["functions"])?
    } else {
        let rows = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(report.as_bytes())
            .into_records()
            .flatten();
        let function = |row: csv::StringRecord| {
            let number = |at: usize| row.get(at)?.trim().parse().ok();
            Some(Function {
                complexity: number(1)?,
                path: row.get(6)?.to_owned(),
                name: row.get(7)?.to_owned(),
                start_line: number(9)?,
                end_line: number(10)?,
            })
        };
        rows.filter_map(function).collect()
    };
    ensure!(!functions.is_empty(), "it lists no function");
    functions
        .iter_mut()
        .for_each(|it| it.path = relative(root, &it.path));
    Ok(functions)
}

/// Mutants that did not compile or were not tried are left out. A timeout is no kill.
pub fn mutants(root: &Path, format: Format, report: &str) -> anyhow::Result<Vec<Mutant>> {
    let report: Value = serde_json::from_str(report)?;
    let mutant = |path: &str, line: Option<&Value>, status: &Value| {
        let status = status
            .as_str()
            .context("a mutant has no status")?
            .to_lowercase();
        let line = line
            .and_then(Value::as_u64)
            .and_then(|it| u32::try_from(it).ok())
            .context("a mutant has no line")?;
        let was_tried = !["unviable", "compileerror", "ignored"].contains(&status.as_str());
        Ok(was_tried.then(|| Mutant {
            path: relative(root, path),
            line,
            is_killed: status == "killed" || status == "caughtmutant",
        }))
    };
    let found: anyhow::Result<Vec<Option<Mutant>>> = match (format, report["files"].as_object()) {
        (Format::CargoMutants, _) => {
            let outcomes = report["outcomes"]
                .as_array()
                .context("it has no outcomes")?
                .iter();
            outcomes
                .filter_map(|it| {
                    Some(mutant(
                        it.pointer("/scenario/Mutant/file")?.as_str()?,
                        it.pointer("/scenario/Mutant/span/start/line"),
                        &it["summary"],
                    ))
                })
                .collect()
        }
        (_, Some(files)) => files
            .iter()
            .flat_map(|(path, file)| {
                file["mutants"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| mutant(path, it.pointer("/location/start/line"), &it["status"]))
            })
            .collect(),
        _ => report["mutants"]
            .as_array()
            .context("it has neither files nor mutants")?
            .iter()
            .map(|it| {
                mutant(
                    it["path"].as_str().context("a mutant has no path")?,
                    it.get("line"),
                    &it["status"],
                )
            })
            .collect(),
    };
    Ok(found?.into_iter().flatten().collect())
}

impl Function {
    pub fn key(&self) -> String {
        format!("{}:{}", self.path, self.name)
    }

    /// None if the coverage report has none of its lines.
    pub fn crap(&self, coverage: &Coverage) -> Option<f64> {
        let lines = Vec::from_iter(
            coverage
                .get(&self.path)?
                .range(self.start_line..=self.end_line.max(self.start_line))
                .map(|it| *it.1),
        );
        let (missed, complexity) = (
            lines.iter().filter(|it| !**it).count() as f64,
            f64::from(self.complexity),
        );
        (!lines.is_empty())
            .then(|| complexity.powi(2) * (missed / lines.len() as f64).powi(3) + complexity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crap_follows_its_formula_and_missing_coverage_is_no_score() {
        let root = Path::new("/w");
        let coverage = coverage(
            root,
            "SF:/w/a b.py\r\nDA:1,1\r\nDA:2,0\r\nend_of_record\r\n",
        )
        .unwrap();
        let rows = "2,4,9,1,2,\"f@1-2\",\"./a b.py\",\"f\",\"f( a , b )\",1,2\n1,1,5,0,1,\"g@9-9\",\"./a b.py\",\"g\",\"g( )\",9,9\n";
        let scores = Vec::from_iter(
            functions(root, Format::LizardCsv, rows)
                .unwrap()
                .iter()
                .map(|it| it.crap(&coverage)),
        );
        assert_eq!(scores, [Some(6.0), None]);
    }

    #[test]
    fn a_line_of_content_is_not_taken_for_a_header() {
        let patch = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n+++ b/other\n+x\n@@ -5,2 +6,0 @@\n@@ -9 +9 @@ fn\n";
        assert_eq!(
            changed_lines(patch),
            [("a".to_owned(), [1, 2, 9].into())].into()
        );
    }
}
