//! Keeps work going that outlasts a client's patience.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::sync::lock;

/// Under the 60 s that Codex gives a call.
const PATIENCE: Duration = Duration::from_secs(45);

/// An answer that nobody came back for is out of date after this.
const KEPT: Duration = Duration::from_secs(120);

type Pending<T> = Shared<BoxFuture<'static, Result<T, String>>>;

/// The same call again joins the one at work, so its answer is not lost.
#[derive(Clone)]
pub struct SlowCalls<T = String>(Arc<Mutex<HashMap<String, Pending<T>>>>);

impl<T> Default for SlowCalls<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> SlowCalls<T> {
    /// None while the work goes on.
    pub async fn join_or_start(
        &self,
        key: String,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Option<Result<T, String>> {
        let start = || self.start(key.clone(), work);
        let pending = lock(&self.0)
            .entry(key.clone())
            .or_insert_with(start)
            .clone();
        let answer = tokio::time::timeout(PATIENCE, pending.clone()).await.ok();
        answer.inspect(|_| self.forget(&key, &pending))
    }

    fn start(
        &self,
        key: String,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let task = tokio::spawn(tracing::Instrument::in_current_span(work));
        let told = task.map(|ended| {
            ended
                .map_err(anyhow::Error::from)
                .flatten()
                .map_err(|error| format!("{error:#}"))
        });
        let pending = told.boxed().shared();
        let (calls, watched) = (self.clone(), pending.clone());
        tokio::spawn(async move {
            let _ = watched.clone().await;
            tokio::time::sleep(KEPT).await;
            calls.forget(&key, &watched);
        });
        pending
    }

    fn forget(&self, key: &str, pending: &Pending<T>) {
        lock(&self.0).retain(|known, it| known != key || !it.ptr_eq(pending));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_joins_the_one_at_work_and_never_takes_a_stale_answer() {
        let calls = SlowCalls::default();
        let call = |answer: &'static str, seconds| {
            let work = tokio::time::sleep(Duration::from_secs(seconds))
                .map(move |()| Ok(answer.to_owned()));
            calls
                .join_or_start(String::new(), work)
                .map(|it| it.map(Result::unwrap))
        };
        let (first, joined) = tokio::join!(call("first", 1), call("second", 1));
        assert_eq!([first.unwrap(), joined.unwrap()], ["first"; 2]);
        assert_eq!(call("slow", 50).await, None);
        assert_eq!(call("again", 1).await.unwrap(), "slow");
        assert_eq!(call("abandoned", 50).await, None);
        tokio::time::sleep(KEPT * 2).await;
        assert_eq!(call("fresh", 1).await.unwrap(), "fresh");
    }
}
