//! An open-loop mix of recall, remember and research, which checks what it is told.
//!
//! Calls start on a schedule, whether or not earlier ones have ended, and are timed from when they were due.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::{Client, Failed};
use crate::server::READER_KEY;

/// What the restricted key is granted.
pub const READABLE: &str = "tenant:1*";
/// Bounds the generator itself. A call past this counts as failed.
const MOST_IN_FLIGHT: usize = 4000;
const THINGS: [&str; 8] = [
    "glaze",
    "timber",
    "rope",
    "copper wire",
    "seed potatoes",
    "linen",
    "lamp oil",
    "chalk",
];

#[derive(Clone, Copy)]
pub struct Shape {
    pub per_second: f64,
    pub namespaces: usize,
    /// One call in this many starts a research job.
    pub job_every: usize,
    /// Whether some recalls use the restricted key, across all that it is granted.
    pub has_reader: bool,
}

#[derive(Clone)]
struct Written {
    id: Value,
    namespace: usize,
    mark: String,
}

#[derive(Default)]
pub struct Tally {
    times: BTreeMap<&'static str, Vec<Duration>>,
    pub failures: BTreeMap<String, usize>,
    /// Stale reads and leaks.
    pub violations: Vec<String>,
}

#[derive(Default)]
struct Ledger {
    written: Vec<Written>,
    jobs: Vec<Value>,
    tally: Tally,
    calls: usize,
}

#[derive(Clone)]
pub struct Mix {
    clients: Arc<[Client]>,
    ledger: Arc<Mutex<Ledger>>,
    seed: u64,
}

pub fn percentile(times: &[Duration], share: f64) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted
        .get(((sorted.len() as f64 * share) as usize).min(sorted.len().saturating_sub(1)))
        .copied()
        .unwrap_or_default()
}

impl Tally {
    pub fn times(&self, kind: &str) -> &[Duration] {
        self.times.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn served(&self) -> usize {
        self.times
            .iter()
            .filter(|it| *it.0 != "shed")
            .map(|it| it.1.len())
            .sum()
    }

    pub fn summary(&self, time: Duration) -> String {
        let kinds = self.times.iter().map(|(kind, it)| {
            format!(
                "\n  {kind}: {}, p50 {:.1?}, p95 {:.1?}, p99 {:.1?}",
                it.len(),
                percentile(it, 0.5),
                percentile(it, 0.95),
                percentile(it, 0.99)
            )
        });
        let failures = self
            .failures
            .iter()
            .map(|(why, count)| format!("\n  failed: {count}, {why}"));
        format!(
            "{:.0} served a second{}",
            self.served() as f64 / time.as_secs_f64(),
            String::from_iter(kinds.chain(failures))
        )
    }
}

impl Mix {
    pub fn new(clients: Vec<Client>, seed: u64) -> Self {
        Self {
            clients: clients.into(),
            ledger: Arc::default(),
            seed,
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives each namespace its first memory.
    pub async fn fill(&self, namespaces: usize) -> anyhow::Result<()> {
        let writes = stream::iter(0..namespaces)
            .map(|it| self.remember(&self.clients[0], it, it))
            .buffer_unordered(16);
        writes
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        self.ledger().calls = namespaces;
        Ok(())
    }

    pub async fn run(&self, shape: Shape, time: Duration) -> Tally {
        let (began, mut calls) = (Instant::now(), JoinSet::new());
        for turn in 0..(time.as_secs_f64() * shape.per_second) as usize {
            let due = began + Duration::from_secs_f64(turn as f64 / shape.per_second);
            sleep_until(due).await;
            while calls.try_join_next().is_some() {}
            let mut ledger = self.ledger();
            ledger.calls += 1;
            match calls.len() < MOST_IN_FLIGHT {
                true => drop(calls.spawn(self.clone().call(shape, ledger.calls, due))),
                false => {
                    *ledger
                        .tally
                        .failures
                        .entry("too many calls are waiting".to_owned())
                        .or_default() += 1
                }
            }
        }
        calls.join_all().await;
        std::mem::take(&mut self.ledger().tally)
    }

    async fn call(self, shape: Shape, number: usize, due: Instant) {
        let mut random = fastrand::Rng::with_seed(self.seed << 32 | number as u64);
        let client = &self.clients[random.usize(..self.clients.len())];
        let (kind, done) = match random.usize(..100) {
            _ if number.is_multiple_of(shape.job_every) => {
                ("research", self.research(client, number).await)
            }
            0..20 => (
                "remember",
                self.remember(client, random.usize(..shape.namespaces), number)
                    .await,
            ),
            20..22 if shape.has_reader => ("recall", self.recall_as_reader(client, number).await),
            _ => ("recall", self.recall(client, &mut random).await),
        };
        let tally = &mut self.ledger().tally;
        match done {
            Ok(()) => tally.times.entry(kind).or_default().push(due.elapsed()),
            Err(Failed::Shed) => tally.times.entry("shed").or_default().push(due.elapsed()),
            Err(failed) => {
                *tally
                    .failures
                    .entry(
                        failed
                            .to_string()
                            .chars()
                            .filter(|it| !it.is_ascii_digit())
                            .take(110)
                            .collect(),
                    )
                    .or_default() += 1
            }
        }
    }

    async fn remember(
        &self,
        client: &Client,
        namespace: usize,
        number: usize,
    ) -> Result<(), Failed> {
        let mark = format!("crate{number}x");
        let text = format!(
            "A delivery of {} went into {mark}, for owner{namespace}x",
            THINGS[number % THINGS.len()]
        );
        let stored = client
            .call(
                "memory_remember",
                json!({"text": text, "namespace": format!("tenant:{namespace}")}),
            )
            .await?;
        self.ledger().written.push(Written {
            id: stored["results"][0]["atomID"].clone(),
            namespace,
            mark,
        });
        Ok(())
    }

    /// Half of the recalls are for the very latest write, which another replica may have taken.
    async fn recall(&self, client: &Client, random: &mut fastrand::Rng) -> Result<(), Failed> {
        let wanted = {
            let written = &self.ledger().written;
            written[if random.bool() {
                written.len() - 1
            } else {
                random.usize(..written.len())
            }]
            .clone()
        };
        let query = format!(
            "What went into {} in week {}?",
            wanted.mark,
            random.u32(..100_000)
        );
        let found = client
            .call(
                "memory_recall",
                json!({"query": query, "namespace": format!("tenant:{}", wanted.namespace)}),
            )
            .await?;
        if !found["context"]
            .as_str()
            .is_some_and(|it| it.contains(&wanted.mark))
        {
            self.ledger()
                .tally
                .violations
                .push(format!("stale read of {}", wanted.mark));
        }
        self.check_owners(&found, |owner| owner == wanted.namespace.to_string());
        Ok(())
    }

    async fn recall_as_reader(&self, client: &Client, number: usize) -> Result<(), Failed> {
        let reader = Client {
            key: READER_KEY,
            ..client.clone()
        };
        let found = reader
            .call(
                "memory_recall",
                json!({"query": format!("A delivery for owner{}x", number % 10)}),
            )
            .await?;
        self.check_owners(&found, |owner| owner.starts_with('1'));
        Ok(())
    }

    fn check_owners(&self, found: &Value, is_allowed: impl Fn(&str) -> bool) {
        let owners = found["context"]
            .as_str()
            .unwrap_or_default()
            .split("owner")
            .skip(1)
            .filter_map(|it| it.split('x').next());
        self.ledger().tally.violations.extend(
            owners
                .filter(|it| !is_allowed(it))
                .map(|it| format!("leak from tenant:{it}")),
        );
    }

    async fn research(&self, client: &Client, number: usize) -> Result<(), Failed> {
        let mut started = client.call("research", json!({"action": "deep-research", "query": format!("district{number} aquifers"), "max_iterations": 1})).await?;
        if started["success"] != true {
            return Err(Failed::Refused(started["error"].to_string()));
        }
        self.ledger()
            .jobs
            .push(started["data"]["research_id"].take());
        Ok(())
    }

    /// Reads back every acknowledged write, and waits for every job to end.
    pub async fn audit(&self, patience: Duration) -> anyhow::Result<String> {
        let (written, jobs) = {
            let ledger = self.ledger();
            (ledger.written.clone(), ledger.jobs.clone())
        };
        let client = |at: usize| &self.clients[at % self.clients.len()];
        let is_kept = async |(at, write): (usize, &Written)| {
            let atom = client(at)
                .call("atom_get", json!({"id": write.id, "includeDetails": true}))
                .await
                .unwrap_or_default();
            atom["atom"]["content"]
                .as_str()
                .is_some_and(|it| it.contains(&write.mark))
                && atom["atom"]["status"] == "active"
        };
        let kept: Vec<bool> = stream::iter(written.iter().enumerate())
            .map(is_kept)
            .buffer_unordered(16)
            .collect()
            .await;
        let lost = kept.iter().filter(|it| !**it).count();
        ensure!(
            lost == 0,
            "{lost} of {} acknowledged writes are lost",
            written.len()
        );
        let (deadline, mut ends) = (Instant::now() + patience, BTreeMap::<String, usize>::new());
        for (at, job) in jobs.iter().enumerate() {
            let end = loop {
                let status = client(at)
                    .research(json!({"action": "deep-research-status", "research_id": job}))
                    .await?;
                match status["task_status"].as_str() {
                    Some(end @ ("completed" | "failed" | "timed_out")) => break end.to_owned(),
                    _ => ensure!(Instant::now() < deadline, "a job did not end: {status}"),
                }
                sleep(Duration::from_millis(200)).await;
            };
            *ends.entry(end).or_default() += 1;
        }
        Ok(format!(
            "all {} acknowledged writes read back; all {} jobs ended: {ends:?}",
            written.len(),
            jobs.len()
        ))
    }
}
