//! A sentence-embedding model in ONNX form, run in this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use foundation_actors::batcher::{EmbedError, Purpose, Text};
use rten::{ModelOptions, NodeId};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};
use tokio::sync::OnceCell;

use crate::config::{Config, Setting};
use crate::providers::hub::ModelFiles;

pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
const WEIGHTS: [&str; 4] = [
    "onnx/model_quantized.onnx",
    "onnx/model.onnx",
    "model_quantized.onnx",
    "model.onnx",
];
/// What the default model was trained on.
const MOST_TOKENS: usize = 256;
/// Tokens in one run of the network, padding included.
const RUN_TOKENS: usize = 512;

/// The folder that a model's name stands for, if it is a path rather than a name on the hub.
pub fn folder(name: &str) -> Option<PathBuf> {
    name.starts_with(['/', '.', '~'])
        .then(|| PathBuf::parse(name).ok())
        .flatten()
}

pub struct Local {
    name: String,
    files: ModelFiles,
    network: OnceCell<Arc<Network>>,
}

impl Local {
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
    pub(super) async fn loaded(&self) -> Result<&Arc<Network>, EmbedError> {
        let load = || async {
            let tokenizer = self
                .files
                .first_of(&["tokenizer.json"])
                .await?
                .context("it has no tokenizer.json")?;
            let weights = self
                .files
                .first_of(&WEIGHTS)
                .await?
                .context("it has no onnx/model.onnx")?;
            let style = Style::of(&self.name);
            let network =
                tokio::task::spawn_blocking(move || Network::load(&tokenizer, &weights, style));
            anyhow::Ok(Arc::new(network.await??))
        };
        let loaded = self.network.get_or_try_init(load).await;
        loaded.map_err(|error| {
            EmbedError::Unavailable(format!(
                "the model {} is not available: {error:#}",
                self.name
            ))
        })
    }

    pub async fn embed(
        &self,
        purpose: Purpose,
        texts: &[Text],
    ) -> Result<Vec<Vec<f32>>, EmbedError> {
        let (network, texts) = (Arc::clone(self.loaded().await?), texts.to_vec());
        let run = tokio::task::spawn_blocking(move || network.embed(purpose, &texts)).await;
        let vectors = run.map_err(anyhow::Error::from).flatten();
        vectors.map_err(|error| EmbedError::Rejected(format!("the local model failed: {error:#}")))
    }
}

/// How a family of models was trained to be used. An ONNX export does not say.
#[derive(Clone, Copy)]
struct Style {
    query_prefix: &'static str,
    document_prefix: &'static str,
    first_token_only: bool,
}

impl Style {
    fn of(name: &str) -> Self {
        let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let is = |family: &str| name.split(['-', '_']).any(|part| part == family);
        let (query_prefix, document_prefix) = if is("e5") {
            ("query: ", "passage: ")
        } else if is("nomic") {
            ("search_query: ", "search_document: ")
        } else {
            ("", "")
        };
        Self {
            query_prefix,
            document_prefix,
            first_token_only: is("bge") || is("arctic") || is("mxbai"),
        }
    }
}

pub(super) struct Network {
    tokenizer: Tokenizer,
    model: rten::Model,
    ids: NodeId,
    mask: NodeId,
    types: Option<NodeId>,
    output: NodeId,
    style: Style,
}

impl Network {
    fn load(tokenizer: &Path, weights: &Path, style: Style) -> anyhow::Result<Self> {
        let unreadable = |file: &Path| {
            format!(
                "cannot read {}; delete it to download it again",
                file.display()
            )
        };
        let model = ModelOptions::with_all_ops()
            .prepack_weights(true)
            .load_file(weights);
        let model = model.with_context(|| unreadable(weights))?;
        Ok(Self {
            tokenizer: (tokenizers::from_file(tokenizer).map_err(|error| anyhow!(error)))
                .with_context(|| unreadable(tokenizer))?,
            ids: model.node_id("input_ids")?,
            mask: model.node_id("attention_mask")?,
            types: model.find_node("token_type_ids"),
            output: *model
                .output_ids()
                .first()
                .context("the model has no output")?,
            model,
            style,
        })
    }

    fn embed(&self, purpose: Purpose, texts: &[Text]) -> anyhow::Result<Vec<Vec<f32>>> {
        let prefix = match purpose {
            Purpose::Query => self.style.query_prefix,
            Purpose::Document => self.style.document_prefix,
        };
        let tokens = texts
            .iter()
            .map(|text| self.tokens(&format!("{prefix}{text}")));
        let mut queue: Vec<(usize, Vec<u32>)> = (0..)
            .zip(tokens.collect::<anyhow::Result<Vec<_>>>()?)
            .collect();
        // Texts of like length run together, so that little is spent on padding.
        queue.sort_by_key(|(_, tokens)| std::cmp::Reverse(tokens.len()));
        let mut vectors = vec![Vec::new(); texts.len()];
        let mut rest = queue.as_slice();
        while let Some((_, longest)) = rest.first() {
            let (group, later) =
                rest.split_at((RUN_TOKENS / longest.len().max(1)).clamp(1, rest.len()));
            for ((place, _), vector) in group.iter().zip(self.run(group, longest.len())?) {
                vectors[*place] = vector;
            }
            rest = later;
        }
        Ok(vectors)
    }

    fn tokens(&self, text: &str) -> anyhow::Result<Vec<u32>> {
        let mut truncation = TruncationParams::default();
        truncation.max_length = MOST_TOKENS;
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, Override::With(truncation));
        let encodings = self
            .tokenizer
            .encode(text, &options)
            .wait()
            .map_err(|error| anyhow!(error))?;
        Ok(encodings
            .first()
            .context("the text gave no tokens")?
            .ids()
            .to_vec())
    }

    fn run(&self, group: &[(usize, Vec<u32>)], width: usize) -> anyhow::Result<Vec<Vec<f32>>> {
        let shape = [group.len(), width];
        let token = |[row, column]: [usize; 2]| group[row].1.get(column);
        let ids = NdTensor::from_fn(shape, |at| token(at).map_or(0, |id| *id as i32));
        let mask = NdTensor::from_fn(shape, |at| i32::from(token(at).is_some()));
        let mut inputs = vec![(self.ids, ids.into()), (self.mask, mask.into())];
        inputs.extend(
            self.types
                .map(|node| (node, NdTensor::<i32, 2>::zeros(shape).into())),
        );
        let [states] = self.model.run_n(inputs, [self.output], None)?;
        let states: NdTensor<f32, 3> = states.try_into()?;
        let dimensions = states.size(2);
        let states = states.into_data();
        let pooled =
            group
                .iter()
                .zip(states.chunks(width * dimensions))
                .map(|((_, tokens), row)| {
                    let counted = if self.style.first_token_only {
                        1
                    } else {
                        tokens.len()
                    };
                    let mut sum = vec![0.0; dimensions];
                    for state in row.chunks(dimensions).take(counted) {
                        sum.iter_mut()
                            .zip(state)
                            .for_each(|(sum, value)| *sum += value);
                    }
                    sum
                });
        Ok(pooled.collect())
    }
}
