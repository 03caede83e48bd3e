//! Runs a transformer on tokenised texts.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow};
use rayon::prelude::*;
use rten::{ModelOptions, NodeId, RunOptions, ThreadPool};
use rten_tensor::prelude::*;
use rten_tensor::{NdTensor, Tensor};
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use super::Graph;

/// What the default embedder was trained on.
const MOST_TOKENS: usize = 256;
/// Tokens in one run of the network, padding included. A run of this size stays in a core's cache.
const RUN_TOKENS: usize = 256;
/// Up to this many, waking a second thread costs more than it saves.
const FEW_TOKENS: usize = 32;

/// Each has threads of its own, so that a query never queues behind a batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Query,
    Batch,
}

/// For a few tokens, for queries, and for batches.
static POOLS: LazyLock<[Arc<ThreadPool>; 3]> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    [1, cores.min(4), cores].map(|threads| Arc::new(ThreadPool::with_num_threads(threads)))
});
static BATCHES_AT_WORK: AtomicUsize = AtomicUsize::new(0);

/// Whether a batch of any model has the cores.
pub fn is_busy() -> bool {
    BATCHES_AT_WORK.load(Ordering::Relaxed) > 0
}

struct AtWork(usize);

impl Drop for AtWork {
    fn drop(&mut self) {
        BATCHES_AT_WORK.fetch_sub(self.0, Ordering::Relaxed);
    }
}

pub struct Tokens {
    ids: Vec<u32>,
    /// Which text of a pair each token is from. Empty for a single text.
    types: Vec<u8>,
}

impl Tokens {
    pub fn count(&self) -> usize {
        self.ids.len()
    }
}

pub struct Network {
    tokenizer: Tokenizer,
    model: rten::Model,
    ids: NodeId,
    mask: NodeId,
    types: Option<NodeId>,
    output: NodeId,
}

pub(super) fn unreadable(file: &Path) -> String {
    format!(
        "cannot read {}; delete it to download it again",
        file.display()
    )
}

impl Network {
    pub(super) fn load(tokenizer: &Path, graph: Graph) -> anyhow::Result<Self> {
        let mut options = ModelOptions::with_all_ops();
        options.prepack_weights(true);
        let model = match graph {
            Graph::File(file) => options
                .load_file(&file)
                .with_context(|| unreadable(&file))?,
            Graph::Bytes(bytes) => options.load(bytes)?,
        };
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
        })
    }

    pub fn tokens(&self, text: &str, paired: Option<&str>) -> anyhow::Result<Tokens> {
        let mut truncation = TruncationParams::default();
        truncation.max_length = MOST_TOKENS;
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, Override::With(truncation));
        let encoding = match paired {
            Some(second) => self.tokenizer.encode((text, second), &options),
            None => self.tokenizer.encode(text, &options),
        };
        let encodings = encoding.wait().map_err(|error| anyhow!(error))?;
        let encoding = encodings.first().context("the text gave no tokens")?;
        Ok(Tokens {
            ids: encoding.ids().to_vec(),
            types: encoding.type_ids().unwrap_or_default().to_vec(),
        })
    }

    /// What `read` makes of each text's part of the output, and of the size of its last dimension.
    pub fn run<T: Send>(
        &self,
        urgency: Urgency,
        texts: &[Tokens],
        read: impl Fn(&Tokens, &[f32], usize) -> T + Sync,
    ) -> anyhow::Result<Vec<T>> {
        let at_work = AtWork(usize::from(urgency == Urgency::Batch));
        BATCHES_AT_WORK.fetch_add(at_work.0, Ordering::Relaxed);
        // Texts of like length run together, so that little is spent on padding.
        let mut queue = Vec::from_iter(texts.iter().enumerate());
        queue.sort_by_key(|(_, tokens)| std::cmp::Reverse(tokens.count()));
        let mut rest = queue.as_slice();
        let groups = Vec::from_iter(std::iter::from_fn(|| {
            let fitting = RUN_TOKENS / rest.first()?.1.count().max(1);
            rest.split_off(..fitting.clamp(1, rest.len()))
        }));
        let [for_few, for_queries, for_batches] = &*POOLS;
        let pool = match urgency {
            _ if texts.iter().map(Tokens::count).sum::<usize>() <= FEW_TOKENS => for_few,
            Urgency::Query => for_queries,
            Urgency::Batch => for_batches,
        };
        let run_group = |group: &[(usize, &Tokens)]| {
            let output = self.run_padded(group, pool)?;
            let (each, last) = (
                output.len() / group.len(),
                output.shape().last().copied().unwrap_or(1),
            );
            let values = output.into_data();
            let rows = group.iter().zip(values.chunks(each.max(1)));
            anyhow::Ok(Vec::from_iter(
                rows.map(|((place, tokens), row)| (*place, read(tokens, row, last))),
            ))
        };
        let results: anyhow::Result<Vec<_>> =
            pool.run(|| groups.into_par_iter().map(run_group).collect());
        let mut results = Vec::from_iter(results?.into_iter().flatten());
        results.sort_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// The first of `group` is its longest.
    fn run_padded(
        &self,
        group: &[(usize, &Tokens)],
        pool: &Arc<ThreadPool>,
    ) -> anyhow::Result<Tensor<f32>> {
        let shape = [group.len(), group.first().map_or(0, |(_, it)| it.count())];
        let table = |value: fn(&Tokens, usize) -> Option<i32>| {
            NdTensor::from_fn(shape, |[row, column]| {
                value(group[row].1, column).unwrap_or(0)
            })
            .into()
        };
        let mut inputs = vec![
            (
                self.ids,
                table(|it, at| it.ids.get(at).map(|id| *id as i32)),
            ),
            (self.mask, table(|it, at| it.ids.get(at).map(|_| 1))),
        ];
        inputs.extend(self.types.map(|node| {
            (
                node,
                table(|it, at| it.types.get(at).copied().map(i32::from)),
            )
        }));
        let options = RunOptions::default().with_thread_pool(Some(Arc::clone(pool)));
        let [output] = self.model.run_n(inputs, [self.output], Some(options))?;
        Ok(output.try_into()?)
    }
}
