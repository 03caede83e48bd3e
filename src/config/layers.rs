//! Merges the layers and remembers where each value came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::bail;
use figment::providers::{Format, Toml};
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};
use serde::Serialize;

use super::settings::SPECS;
use super::values::{HIDDEN, Setting};

const BULK_FLAGS: &str = "FOUNDRY_MCP_FEATURE_FLAGS";
const FLAG_PREFIX: &str = "FOUNDRY_MCP_FEATURE_FLAG_";

/// Whether a project's file may set a key.
#[derive(Clone, Copy)]
pub(super) enum Trust {
    Never,
    Always,
    /// Unless the user's file does.
    UnlessSet,
    /// To this value, which cannot relax the user's posture.
    Only(&'static str),
    /// To a folder in the project.
    Inside,
}

pub(super) struct Spec {
    pub key: &'static str,
    pub note: &'static str,
    pub default: &'static str,
    /// The first that is set wins.
    pub variables: &'static [&'static str],
    pub project: Trust,
    pub accepts: fn(&str) -> Result<(), String>,
    pub secret: bool,
}

impl Spec {
    /// Empty if only a file can set it.
    fn variable(&self) -> &'static str {
        self.variables.first().copied().unwrap_or_default()
    }
}

/// Where settings are looked for.
#[derive(Default)]
pub struct Sources {
    pub home: Option<PathBuf>,
    pub project: Option<PathBuf>,
    pub environment: BTreeMap<String, String>,
}

impl Sources {
    pub fn of_process() -> Self {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        Self {
            home: std::env::home_dir(),
            project: std::env::current_dir().ok(),
            environment: std::env::vars_os()
                .map(|(name, it)| (text(name), text(it)))
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Effective {
    pub key: &'static str,
    pub variable: &'static str,
    /// Secrets are already hidden.
    pub value: String,
    /// Something was hidden from the value.
    pub hidden: bool,
    /// `default`, a file's path or `$VARIABLE`.
    pub origin: String,
}

/// Values by dotted key, from one origin.
struct Layer {
    origin: String,
    values: Dict,
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.origin.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}

pub(super) struct Layers {
    merged: Figment,
    /// The merged values, taken out once, since each look at a figment copies all of it.
    values: Dict,
    effective: Vec<Effective>,
    warnings: Vec<String>,
    faults: Vec<String>,
}

/// figment reads dots as nesting, and these layers are flat.
fn flat(key: &str) -> String {
    key.replace('.', "/")
}

impl Layers {
    pub fn read(sources: &Sources) -> anyhow::Result<Self> {
        let mut layers = Self {
            merged: Figment::new(),
            values: Dict::new(),
            effective: Vec::new(),
            warnings: Vec::new(),
            faults: Vec::new(),
        };
        let defaults = SPECS
            .iter()
            .map(|spec| (flat(spec.key), spec.default.into()));
        layers.add("default".to_owned(), defaults.collect());

        let user_file = sources
            .home
            .as_ref()
            .map(|home| home.join(".foundry-mcp.toml"));
        if let Some(file) = user_file.as_ref().filter(|file| file.exists()) {
            layers.add_file(file, false)?;
        }
        let project_file = (sources.project.iter())
            .flat_map(|project| {
                ["foundry-mcp.toml", ".foundry-mcp.toml"].map(|it| project.join(it))
            })
            .find(|file| file.exists());
        let real = |file: &Option<PathBuf>| file.as_ref().and_then(|it| it.canonicalize().ok());
        if let Some(file) = project_file
            .as_ref()
            .filter(|_| real(&project_file) != real(&user_file))
        {
            layers.add_file(file, true)?;
        }

        layers.add_flags(&sources.environment);
        for spec in SPECS {
            for variable in spec.variables.iter().rev() {
                let text = sources.environment.get(*variable).map(|text| text.trim());
                // Compose files pass unset variables as empty ones. An empty host list means "any".
                if let Some(text) = text.filter(|it| !it.is_empty() || *variable == "ALLOWED_HOSTS")
                {
                    layers.add(
                        format!("${variable}"),
                        [(flat(spec.key), text.into())].into(),
                    );
                }
            }
        }
        layers.values = layers
            .merged
            .data()?
            .remove(&Profile::Default)
            .unwrap_or_default();
        Ok(layers)
    }

    /// A bad flag or posture value is passed over with a warning, so that the layer below it holds.
    fn add(&mut self, origin: String, mut values: Dict) {
        for spec in SPECS
            .iter()
            .filter(|it| it.key.starts_with("feature_flags.") || it.key.starts_with("autonomy_"))
        {
            if let Some(Err(expected)) = values
                .get(&flat(spec.key))
                .map(|it| (spec.accepts)(&as_text(it)))
            {
                self.warnings
                    .push(format!("{origin}: {} is ignored: {expected}", spec.key));
                values.remove(&flat(spec.key));
            }
        }
        self.merged = std::mem::take(&mut self.merged).merge(Layer { origin, values });
    }

    /// The bulk variable, which ranks between the files and each flag's own variable.
    fn add_flags(&mut self, environment: &BTreeMap<String, String>) {
        let key_of = |name: &str| {
            SPECS.iter().map(|it| it.key).find(|key| {
                *key == format!(
                    "feature_flags.{}",
                    name.trim().to_lowercase().replace('-', "_")
                )
            })
        };
        for entry in environment
            .get(BULK_FLAGS)
            .into_iter()
            .flat_map(|it| it.split(','))
            .filter(|it| !it.trim().is_empty())
        {
            let (name, value) = entry.split_once('=').unwrap_or((entry, "true"));
            match key_of(name) {
                Some(key) => self.add(format!("${BULK_FLAGS}"), [(flat(key), value.into())].into()),
                None => self
                    .warnings
                    .push(format!("${BULK_FLAGS}: there is no flag {}", name.trim())),
            }
        }
        let unknown = environment.keys().filter(|it| {
            it.strip_prefix(FLAG_PREFIX)
                .is_some_and(|name| key_of(name).is_none())
        });
        self.warnings
            .extend(unknown.map(|it| format!("${it}: there is no such flag")));
    }

    fn project_may_set(&self, spec: &Spec, value: &Value, file: &Path) -> bool {
        match spec.project {
            Trust::Never => false,
            Trust::Always => true,
            Trust::UnlessSet => self
                .merged
                .find_metadata(&flat(spec.key))
                .is_some_and(|it| it.name == "default"),
            Trust::Only(safe) => as_text(value).eq_ignore_ascii_case(safe),
            Trust::Inside => {
                let project = file.parent().and_then(|it| it.canonicalize().ok());
                project
                    .zip(PathBuf::parse(&as_text(value)).ok())
                    .is_some_and(|(project, path)| crate::files::confined(&project, &path).is_ok())
            }
        }
    }

    fn add_file(&mut self, file: &Path, is_projects: bool) -> anyhow::Result<()> {
        let origin = file.display().to_string();
        let text = crate::files::read_text(file)?;
        let table: Dict = Toml::from_str(&text).map_err(|error| {
            // The library's own message quotes the line, which may hold a secret.
            let before = error
                .span()
                .and_then(|span| text.get(..span.start))
                .unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            anyhow::anyhow!(
                "{origin}, line {line}: this is not valid TOML. {}",
                error.message().replace('\n', ": ")
            )
        })?;
        let mut found = Vec::new();
        flatten("", table, &mut found);
        let mut values = Dict::new();
        for (key, value) in found {
            let is_path = ["_dir", "folders", "roots"]
                .iter()
                .any(|it| key.ends_with(it));
            let value = if is_path { beside(file, &value) } else { value };
            match SPECS.iter().find(|spec| spec.key == key) {
                Some(spec) if !is_projects || self.project_may_set(spec, &value, file) => {
                    drop(values.insert(flat(&key), value))
                }
                Some(_) => self.warnings.push(format!(
                    "{origin}: {key} is ignored, because a project's file may not set it; \
                     use ~/.foundry-mcp.toml"
                )),
                None => self.warnings.push(format!(
                    "{origin}: unknown key {key}; the nearest known key is {}",
                    nearest(&key)
                )),
            }
        }
        self.add(origin, values);
        Ok(())
    }

    /// The value of `key`. A bad one is noted and its default returned, so all faults show at once.
    pub fn take<T: Setting>(
        &mut self,
        key: &'static str,
        check: impl Fn(T) -> Result<T, String>,
    ) -> T {
        let spec = SPECS
            .iter()
            .find(|spec| spec.key == key)
            .expect("keys come from the table");
        let found = self.values.get(&flat(key));
        let origin = found
            .and_then(|it| self.merged.get_metadata(it.tag()))
            .map(|it| it.name.to_string())
            .unwrap_or_default();
        let text = found.map(as_text).unwrap_or_default();
        let value = T::parse(&text).and_then(check).unwrap_or_else(|expected| {
            let shown = if T::SECRET {
                String::new()
            } else {
                format!(" = {text:?}")
            };
            self.faults
                .push(format!("{origin}: {key}{shown}: {expected}"));
            T::parse(spec.default).expect("defaults are valid")
        });
        self.effective.push(Effective {
            key,
            variable: spec.variable(),
            hidden: T::SECRET && value.show().contains(HIDDEN),
            value: value.show(),
            origin,
        });
        value
    }

    pub fn finish(self) -> anyhow::Result<(Vec<Effective>, Vec<String>)> {
        if !self.faults.is_empty() {
            bail!("bad configuration\n  {}", self.faults.join("\n  "));
        }
        Ok((self.effective, self.warnings))
    }
}

/// A path in a file means the same wherever the program is started.
fn beside(file: &Path, paths: &Value) -> Value {
    match (paths, as_text(paths)) {
        (Value::Array(_, items), _) => items
            .iter()
            .map(|item| beside(file, item))
            .collect::<Vec<_>>()
            .into(),
        (_, path) if path.is_empty() || path.starts_with('~') => path.into(),
        (_, path) => file.with_file_name(path).display().to_string().into(),
    }
}

fn flatten(prefix: &str, table: Dict, found: &mut Vec<(String, Value)>) {
    for (name, value) in table {
        match value {
            // Some settings are tables themselves.
            Value::Dict(_, inner)
                if SPECS
                    .iter()
                    .all(|spec| spec.key != format!("{prefix}{name}")) =>
            {
                flatten(&format!("{prefix}{name}."), inner, found)
            }
            value => found.push((format!("{prefix}{name}"), value)),
        }
    }
}

/// Files and variables go through the same parsers, so both accept the same spellings.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(_, text) => text.trim().to_owned(),
        Value::Array(_, items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => serde_json::to_string(other).unwrap_or_default(),
    }
}

fn nearest(unknown: &str) -> &'static str {
    let unknown = unknown.to_lowercase();
    let leaf = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
    let likeness = |spec: &Spec| {
        let between = strsim::normalized_damerau_levenshtein;
        let as_key = between(&unknown, spec.key) + between(&leaf(&unknown), &leaf(spec.key));
        as_key.max(2.0 * between(&leaf(&unknown), &spec.variable().to_lowercase()))
    };
    let nearest = SPECS
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map_or("", |spec| spec.key)
}
