//! Model files: from a folder, or from Hugging Face through this user's cache.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use reqwest::StatusCode;
use url::Url;

use crate::providers::service::endpoint;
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

    /// Keeps other processes from downloading the same files meanwhile.
    pub async fn lock(&self) -> anyhow::Result<Option<std::fs::File>> {
        // A cache that was filled beforehand may be read-only.
        if self.remote.is_none() || self.is_complete() {
            return Ok(None);
        }
        files::create_private_dir(&self.folder)?;
        files::lock(&self.folder.join("download.lock"))
            .await
            .map(Some)
    }

    fn is_complete(&self) -> bool {
        self.present(&["tokenizer.json"])
            .and(self.present(&super::GRAPHS))
            .is_some()
    }

    /// Where to keep a file that was made from the model's, unless they are the user's own.
    pub fn in_cache(&self, name: &str) -> Option<PathBuf> {
        self.remote.as_ref().map(|_| self.folder.join(name))
    }

    pub fn present(&self, names: &[&str]) -> Option<PathBuf> {
        names
            .iter()
            .map(|name| self.folder.join(name))
            .find(|it| it.exists())
    }

    /// The first of `names` that the model has, downloaded if need be.
    pub async fn first_of(&self, names: &[&str]) -> anyhow::Result<Option<PathBuf>> {
        for name in names {
            if let Some((model, base)) = self
                .remote
                .as_ref()
                .filter(|_| self.present(names).is_none())
            {
                (download(&endpoint(base, name), &self.folder.join(name)).await)
                    .with_context(|| format!("cannot download {name} of {model}"))?;
            }
        }
        Ok(self.present(names))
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
