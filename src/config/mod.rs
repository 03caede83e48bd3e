//! Settings: defaults, the user's file, the project's file and the environment, merged key by key
//! into one typed, validated value.

mod autonomy;
mod layers;
mod namespaces;
pub mod reference;
mod research;
mod settings;
mod values;

use std::path::PathBuf;

use anyhow::Context as _;
use etcetera::BaseStrategy;

pub use autonomy::*;
pub use layers::{Effective, Sources};
pub use namespaces::Namespaces;
pub use research::*;
pub use settings::*;
pub use values::*;

/// The settings in force, with what a user needs to understand them.
pub struct Loaded {
    pub config: Config,
    pub effective: Vec<Effective>,
    pub warnings: Vec<String>,
}

pub fn load(sources: &Sources) -> anyhow::Result<Loaded> {
    let mut layers = layers::Layers::read(sources)?;
    let config = Config::read(&mut layers);
    let (effective, mut warnings) = layers.finish()?;
    warnings.extend(config.autonomy_warnings());
    let unnamed = config
        .research
        .tavily_country
        .iter()
        .filter(|it| it.english_name().is_none());
    warnings.extend(unnamed.map(|it| {
        format!(
            "tavily_country is not applied, since Tavily's name for {} is not known",
            it.0
        )
    }));
    Ok(Loaded {
        config,
        effective,
        warnings,
    })
}

impl Storage {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let usual = || Some(std::env::home_dir()?.join(".foundry-mcp"));
        self.data_dir
            .clone()
            .or_else(usual)
            .context("there is no home directory: set FOUNDRY_DATA_DIR")
    }

    pub fn cache_dir(&self) -> anyhow::Result<PathBuf> {
        let usual = || {
            Some(
                etcetera::base_strategy::Xdg::new()
                    .ok()?
                    .cache_dir()
                    .join("foundation"),
            )
        };
        self.cache_dir
            .clone()
            .or_else(usual)
            .context("there is no home directory: set FOUNDRY_CACHE_DIR")
    }
}

/// The variables that can hold a secret.
pub fn secret_variables() -> impl Iterator<Item = &'static str> {
    settings::SPECS
        .iter()
        .filter(|spec| spec.secret)
        .flat_map(|spec| spec.variables.iter().copied())
}

impl Server {
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Where this machine reaches the server.
    pub fn local_origin(&self) -> String {
        match self.bare_host() {
            "0.0.0.0" | "::" => format!("http://127.0.0.1:{}", self.port),
            host if host.contains(':') => format!("http://[{host}]:{}", self.port),
            host => format!("http://{host}:{}", self.port),
        }
    }

    /// Where clients reach it.
    pub fn origin(&self) -> String {
        let public = self.public_base_url.as_ref();
        public.map_or_else(
            || self.local_origin(),
            |url| url.origin().ascii_serialization(),
        )
    }
}

impl Auth {
    /// Without one, Foundation makes its own.
    pub fn has_admin_key(&self) -> bool {
        self.admin_key.is_some() || !self.api_keys.is_empty()
    }
}
