//! Reads the files that people write, and reports every fault at once, each with its place and mend.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_path_to_error::Segment;

const MOST_FAULTS: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub file: String,
    /// A JSON path, a line or a name. Empty for the whole file.
    pub path: String,
    pub problem: String,
    pub mend: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = format!("{} {}", self.file, self.path);
        write!(
            formatter,
            "{}: {}. {}.",
            place.trim_end(),
            self.problem,
            self.mend
        )
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Faults {
    #[serde(rename = "faults")]
    pub errors: Vec<Fault>,
    pub warnings: Vec<String>,
}

impl Faults {
    pub fn add(
        &mut self,
        file: &str,
        path: impl fmt::Display,
        problem: impl fmt::Display,
        mend: impl fmt::Display,
    ) {
        self.errors.push(Fault {
            file: file.to_owned(),
            path: path.to_string(),
            problem: problem.to_string(),
            mend: mend.to_string(),
        });
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Fails with every fault, one to a line.
    pub fn check(&self) -> anyhow::Result<()> {
        let lines: String = self
            .errors
            .iter()
            .map(|fault| format!("\n  {fault}"))
            .collect();
        anyhow::ensure!(lines.is_empty(), "{} to mend{lines}", self.errors.len());
        Ok(())
    }

    /// YAML if the file's name says so, and otherwise JSON.
    pub fn parse(&mut self, file: &str, text: &str) -> Option<Value> {
        let name = file.to_lowercase();
        let parsed = match name.ends_with(".yaml") || name.ends_with(".yml") {
            true => serde_saphyr::from_str(text).map_err(|error| error.to_string()),
            false => serde_json::from_str(text).map_err(|error| error.to_string()),
        };
        let first_line = |error: &String| error.lines().next().unwrap_or_default().to_owned();
        parsed
            .inspect_err(|error| self.add(file, "", first_line(error), "Correct the syntax there"))
            .ok()
    }

    pub fn read<T: DeserializeOwned + Default>(&mut self, file: &str, text: &str) -> T {
        let value = self.parse(file, text).filter(|it| !it.is_null());
        value
            .map(|value| self.typed(file, value))
            .unwrap_or_default()
    }

    /// Each part at fault is noted and left out, so that the rest is still checked.
    pub fn typed<T: DeserializeOwned + Default>(&mut self, file: &str, mut value: Value) -> T {
        if !value.is_object() {
            self.add(file, "$", "this is not an object", "Use an object");
            return T::default();
        }
        let mut removed_items: BTreeMap<String, usize> = BTreeMap::new();
        for _ in 0..MOST_FAULTS {
            let error = match serde_path_to_error::deserialize(&value) {
                Ok(read) => return read,
                Err(error) => error,
            };
            let (mut path, mut parent_path, mut pointer) =
                ("$".to_owned(), String::new(), String::new());
            for segment in error.path() {
                parent_path = path.clone();
                match segment {
                    Segment::Seq { index } => {
                        path += &format!("[{}]", index + removed_items.get(&path).unwrap_or(&0));
                        pointer += &format!("/{index}");
                    }
                    name => {
                        path += &format!(".{name}");
                        pointer += &format!(
                            "/{}",
                            name.to_string().replace('~', "~0").replace('/', "~1")
                        );
                    }
                }
            }
            self.explain(file, &path, &error.inner().to_string());
            let parent = pointer
                .rsplit_once('/')
                .and_then(|(parent, _)| value.pointer_mut(parent));
            match (parent, error.path().iter().next_back()) {
                (Some(Value::Array(items)), Some(Segment::Seq { index })) => {
                    items.remove(*index);
                    *removed_items.entry(parent_path).or_default() += 1;
                }
                (Some(Value::Object(fields)), Some(name)) => {
                    drop(fields.shift_remove(&name.to_string()))
                }
                _ => break,
            }
        }
        T::default()
    }

    fn explain(&mut self, file: &str, path: &str, said: &str) {
        if let Some(field) = said.strip_prefix("missing field ") {
            let path = format!("{path}.{}", field.trim_matches('`'));
            if !self.has(file, &path) {
                self.add(file, path, "this is missing", "Add it");
            }
            return;
        }
        match said.split_once(", expected ") {
            Some((problem, wanted)) if wanted.starts_with("struct ") => {
                self.add(file, path, problem, "Use an object")
            }
            Some((problem, wanted)) => self.add(
                file,
                path,
                problem.replace("variant", "value"),
                format!("Use {}", wanted.replace("a sequence", "an array")),
            ),
            None => self.add(file, path, "this value is not valid", format!("It {said}")),
        }
    }

    pub fn has(&self, file: &str, path: &str) -> bool {
        self.errors
            .iter()
            .any(|it| it.file == file && it.path == path)
    }
}

/// Text that is not blank.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Text(#[schemars(length(min = 1))] String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (!text.trim().is_empty())
            .then_some(Self(text))
            .ok_or("must not be empty")
    }
}

impl std::str::FromStr for Text {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl Text {
    pub(super) fn fixed(text: &'static str) -> Self {
        Self(text.to_owned())
    }
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The name that an enum's value has in files.
pub fn spelled(value: impl Serialize) -> String {
    serde_json::json!(value)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

/// The value of an enum that has this name in files.
pub fn choice<T: DeserializeOwned>(name: &str) -> Result<T, String> {
    serde_json::from_value(name.into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}
