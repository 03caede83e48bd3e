//! Keeps work going that outlasts a client's patience.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::sync::lock;

/// Under the 60 s that Codex gives a call.
const PATIENCE: Duration = Duration::from_secs(45);

type Pending = Shared<BoxFuture<'static, Result<String, String>>>;

/// The same call again joins the one at work, so its answer is not lost.
#[derive(Clone, Default)]
pub struct SlowCalls(Arc<Mutex<HashMap<String, Pending>>>);

impl SlowCalls {
    /// None while the work goes on.
    pub async fn join_or_start(
        &self,
        key: String,
        work: impl Future<Output = anyhow::Result<String>> + Send + 'static,
    ) -> Option<Result<String, String>> {
        let start = || {
            tokio::spawn(tracing::Instrument::in_current_span(work))
                .map(|ended| {
                    ended
                        .map_err(anyhow::Error::from)
                        .flatten()
                        .map_err(|error| format!("{error:#}"))
                })
                .boxed()
                .shared()
        };
        let pending = lock(&self.0).remove(&key).unwrap_or_else(start);
        let answer = tokio::time::timeout(PATIENCE, pending.clone()).await.ok();
        lock(&self.0).extend(answer.is_none().then_some((key, pending)));
        answer
    }
}
