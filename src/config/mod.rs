//! Settings: defaults, the user's file, the project's file and the environment, merged key by key
//! into one typed, validated value.

mod layers;
mod settings;
mod values;

use std::path::PathBuf;

use anyhow::Context as _;
use etcetera::BaseStrategy;

pub use layers::{Effective, Sources};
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
    let (effective, warnings) = layers.finish()?;
    Ok(Loaded {
        config,
        effective,
        warnings,
    })
}

impl Storage {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        resolve(self.data_dir.as_ref(), "FOUNDRY_DATA_DIR", |base| {
            base.data_dir()
        })
    }

    pub fn cache_dir(&self) -> anyhow::Result<PathBuf> {
        resolve(self.cache_dir.as_ref(), "FOUNDRY_CACHE_DIR", |base| {
            base.cache_dir()
        })
    }
}

fn resolve(
    chosen: Option<&PathBuf>,
    variable: &str,
    usual: impl Fn(&etcetera::base_strategy::Xdg) -> PathBuf,
) -> anyhow::Result<PathBuf> {
    if let Some(chosen) = chosen {
        return Ok(chosen.clone());
    }
    let base = etcetera::base_strategy::Xdg::new();
    let base = base.with_context(|| format!("there is no home directory: set {variable}"))?;
    Ok(usual(&base).join("foundation"))
}
