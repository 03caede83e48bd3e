//! Models that run in this process. The embedder and the reranker share all of this.

mod bert;
mod hub;
mod network;
mod onnx;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::OnceCell;

use crate::config::{Config, Setting};
use crate::files;
use hub::ModelFiles;
pub use network::{Network, Urgency, is_busy};

const EIGHT_BIT: [&str; 2] = ["onnx/model_quantized.onnx", "model_quantized.onnx"];
const FULL: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
/// What a downloaded `model.safetensors` becomes.
const CONVERTED: &str = "model_int8.foundation.onnx";
const GRAPHS: [&str; 5] = [EIGHT_BIT[0], EIGHT_BIT[1], CONVERTED, FULL[0], FULL[1]];

/// The folder that a model's name stands for, if it is a path rather than a name on the hub.
pub fn folder(name: &str) -> Option<PathBuf> {
    name.starts_with(['/', '.', '~'])
        .then(|| PathBuf::parse(name).ok())
        .flatten()
}

pub struct LocalModel {
    name: String,
    files: ModelFiles,
    network: OnceCell<Arc<Network>>,
}

impl LocalModel {
    pub fn new(config: &Config, name: &str) -> anyhow::Result<Self> {
        let files = match folder(name) {
            Some(folder) => ModelFiles::in_folder(folder),
            None => ModelFiles::on_hub(
                name,
                &config.huggingface.endpoint,
                &config.storage.cache_dir()?,
            ),
        };
        Ok(Self {
            name: name.to_owned(),
            files,
            network: OnceCell::new(),
        })
    }

    /// A failure is not remembered, so a later call tries again.
    pub async fn loaded(&self) -> anyhow::Result<&Arc<Network>> {
        let loaded = self.network.get_or_try_init(|| self.load()).await;
        loaded.with_context(|| format!("the model {} is not available", self.name))
    }

    async fn load(&self) -> anyhow::Result<Arc<Network>> {
        let (tokenizer, graph) = {
            let _alone = self.files.lock().await?;
            let tokenizer = self.files.first_of(&["tokenizer.json"]).await?;
            (
                tokenizer.context("it has no tokenizer.json")?,
                self.graph().await?,
            )
        };
        Ok(Arc::new(
            tokio::task::spawn_blocking(move || Network::load(&tokenizer, graph)).await??,
        ))
    }

    /// An ONNX file that is at hand. Otherwise, in this order: the model's 8-bit ONNX, its
    /// safetensors made 8-bit if it is a BERT, or its 32-bit ONNX.
    async fn graph(&self) -> anyhow::Result<Graph> {
        let files = &self.files;
        if let Some(file) = files.present(&GRAPHS) {
            return Ok(Graph::File(file));
        }
        if let Some(file) = files.first_of(&EIGHT_BIT).await? {
            return Ok(Graph::File(file));
        }
        let settings = files
            .first_of(&["config.json"])
            .await?
            .map(|it| files::read_text(&it))
            .transpose()?;
        if let Some(shape) =
            settings.and_then(|text| serde_json::from_str::<bert::Shape>(&text).ok())
            && let Some(weights) = files.first_of(&["model.safetensors"]).await?
        {
            let kept = files.in_cache(CONVERTED);
            return tokio::task::spawn_blocking(move || convert(&shape, weights, kept)).await?;
        }
        let full = files.first_of(&FULL).await?;
        full.map(Graph::File)
            .context("it has no onnx/model.onnx, and is not a BERT with a model.safetensors")
    }
}

enum Graph {
    File(PathBuf),
    Bytes(Vec<u8>),
}

/// In the cache, the result takes the place of the weights. A user's own folder is left alone.
fn convert(shape: &bert::Shape, weights: PathBuf, kept: Option<PathBuf>) -> anyhow::Result<Graph> {
    let graph = bert::to_onnx(shape, &std::fs::read(&weights)?)
        .with_context(|| network::unreadable(&weights))?;
    let Some(kept) = kept else {
        return Ok(Graph::Bytes(graph));
    };
    files::write(&kept, graph)?;
    files::remove(&weights)?;
    Ok(Graph::File(kept))
}
