//! A sentence-embedding model that runs in this process.

use std::sync::Arc;

use foundation_actors::batcher::{EmbedError, Purpose, Text};

use crate::config::Config;
use crate::providers::local::{LocalModel, Network, Urgency};

pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";

pub struct Local {
    model: LocalModel,
    style: Style,
}

impl Local {
    pub fn new(config: &Config, name: &str) -> anyhow::Result<Self> {
        Ok(Self {
            model: LocalModel::new(config, name)?,
            style: Style::of(name),
        })
    }

    pub(super) async fn loaded(&self) -> Result<&Arc<Network>, EmbedError> {
        self.model
            .loaded()
            .await
            .map_err(|error| EmbedError::Unavailable(format!("{error:#}")))
    }

    pub async fn embed(
        &self,
        purpose: Purpose,
        texts: &[Text],
    ) -> Result<Vec<Vec<f32>>, EmbedError> {
        let (network, style, texts) =
            (Arc::clone(self.loaded().await?), self.style, texts.to_vec());
        let run =
            tokio::task::spawn_blocking(move || embed(&network, style, purpose, &texts)).await;
        let vectors = run.map_err(anyhow::Error::from).flatten();
        vectors.map_err(|error| EmbedError::Rejected(format!("the local model failed: {error:#}")))
    }
}

fn embed(
    network: &Network,
    style: Style,
    purpose: Purpose,
    texts: &[Text],
) -> anyhow::Result<Vec<Vec<f32>>> {
    let (prefix, urgency) = match purpose {
        Purpose::Query => (style.query_prefix, Urgency::Query),
        Purpose::Document => (style.document_prefix, Urgency::Batch),
    };
    let tokens = texts
        .iter()
        .map(|text| network.tokens(&format!("{prefix}{text}"), None));
    network.run(
        urgency,
        &tokens.collect::<anyhow::Result<Vec<_>>>()?,
        |tokens, states, dimensions| {
            let mut sum = vec![0.0; dimensions];
            for state in states.chunks(dimensions).take(if style.first_token_only {
                1
            } else {
                tokens.count()
            }) {
                sum.iter_mut()
                    .zip(state)
                    .for_each(|(sum, value)| *sum += value);
            }
            sum
        },
    )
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
