//! Model files: from a folder, or from Hugging Face through this user's cache.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use reqwest::StatusCode;
use url::Url;

use super::service::endpoint;
use crate::{files, progress};

pub struct ModelFiles {
    folder: PathBuf,
    /// The model's name and where its files are served, unless the user's own folder holds them.
    remote: Option<(String, Url)>,
}

impl ModelFiles {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self {
            folder,
            remote: None,
        }
    }

    pub fn on_hub(name: &str, hub: &Url, cache_dir: &Path) -> Self {
        Self {
            folder: cache_dir.join("models").join(name.replace('/', "--")),
            remote: Some((
                name.to_owned(),
                endpoint(hub, &format!("{name}/resolve/main")),
            )),
        }
    }

    /// The first of `names` that the model has.
    pub async fn first_of(&self, names: &[&str]) -> anyhow::Result<Option<PathBuf>> {
        let present = || {
            names
                .iter()
                .map(|name| self.folder.join(name))
                .find(|it| it.exists())
        };
        let Some((model, base)) = self.remote.as_ref().filter(|_| present().is_none()) else {
            return Ok(present());
        };
        files::create_private_dir(&self.folder)?;
        let _alone = files::lock(&self.folder.join("download.lock")).await?;
        for name in names {
            if present().is_some() {
                break;
            }
            (download(&endpoint(base, name), &self.folder.join(name)).await)
                .with_context(|| format!("cannot download {name} of {model}"))?;
        }
        Ok(present())
    }
}

/// Leaves `target` absent if the hub has no such file.
async fn download(url: &Url, target: &Path) -> anyhow::Result<()> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60));
    let response = client
        .build()?
        .get(url.clone())
        .send()
        .await
        .map_err(reqwest::Error::without_url)?;
    if response.status() == StatusCode::NOT_FOUND {
        return Ok(());
    }
    let mut response = response
        .error_for_status()
        .map_err(reqwest::Error::without_url)?;
    let folder = target.parent().context("a model file has no folder")?;
    files::create_private_dir(folder)?;
    let draft = files::Draft::beside(target)?;
    let name = target.file_name().unwrap_or_default().display();
    let bar = progress::download(&format!("Downloading {name}"), response.content_length());
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        draft.file().write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    draft.finish()
}
