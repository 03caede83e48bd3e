//! Three replicas on one PostgreSQL under mixed load, with one fault after another.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::client::Failed;
use crate::mix::{Mix, READABLE, Shape};
use crate::research::UNLIMITED;
use crate::server::{Install, READER_KEY, Server};
use crate::stand_in::{Outage, StandIn};

/// Short limits, so that a hang is over within the trial.
const RESEARCH: &str = "lease_seconds = 3\ndeep_research_stale_task_seconds = 4\ndeep_research_timeout = 20\ndeep_research_retry_delay = 0.5\n";
const CHANGE: &str = "count-crates";
const READY_WITHIN: Duration = Duration::from_secs(5);
/// The supervised ones are struck at their next heartbeat, and the rest at their next job.
const ACTORS: [&str; 9] = [
    "embedding batcher",
    "budget ledger",
    "research supervisor",
    "maintenance scheduler",
    "lease tracker",
    "vector backfill",
    "phase runner",
    "crew member",
    "maintenance worker",
];

#[derive(Debug, Clone, Copy)]
enum Fault {
    EndReplica(Signal),
    EndPostgres(Signal),
    Providers(Outage),
    Strike(&'static str),
}

const FAULTS: [Fault; 8] = [
    Fault::Strike("panic"),
    Fault::Providers(Outage::Throttles),
    Fault::EndPostgres(Signal::SIGKILL),
    Fault::Strike("hang"),
    Fault::Providers(Outage::Hangs),
    Fault::EndReplica(Signal::SIGKILL),
    Fault::EndPostgres(Signal::SIGINT),
    Fault::EndReplica(Signal::SIGTERM),
];

struct Cluster {
    replicas: Vec<Server>,
    stand_in: StandIn,
    strikes: PathBuf,
    slowest_return: Duration,
    install: Install,
}

pub async fn run(program: &Path, time: Duration, seed: u64) -> anyhow::Result<()> {
    let stand_in = StandIn::start().await?;
    stand_in.script().model_time = Duration::from_millis(300);
    let install = Install::new(
        program,
        &stand_in,
        &format!("{UNLIMITED}{RESEARCH}"),
        &std::env::temp_dir(),
    )?;
    let strikes = install.path("strikes");
    std::fs::create_dir(&strikes)?;
    let project = install.project()?;
    let variables = [
        ("FOUNDRY_MCP_WORKSPACE_ROOTS", project.as_str()),
        ("EMBEDDING_PROVIDER", "openai"),
        ("EMBEDDING_DIMENSIONS", "64"),
        ("EMBEDDING_TIMEOUT_MS", "2000"),
        ("MAINTENANCE_LEASE_SECONDS", "3"),
        ("MAINTENANCE_TIMEOUT_SECONDS", "5"),
        ("FOUNDATION_READ_ONLY_KEY", READER_KEY),
        ("FOUNDATION_READ_ONLY_NAMESPACES", READABLE),
        (
            "FOUNDATION_TEST_FAULTS_DIR",
            strikes
                .to_str()
                .context("the temporary folder's name is not UTF-8")?,
        ),
    ];
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Server::start(&install, &variables).await?);
    }
    let draft = json!({
        "id": CHANGE, "title": "Count crates", "intent": "Nobody knows how many crates there are.", "capability": "stock",
        "requirements": [{"description": "The store SHALL count its crates.", "scenarios": [{"when": "a crate arrives", "then": "the count rises"}]}],
        "tasks": [{"outcome": "Crates are counted", "verify": "test -f count", "paths": ["count"]}],
    });
    replicas[0]
        .client
        .call("change", json!({"action": "start", "document": draft}))
        .await?;
    let mix = Mix::new(replicas.iter().map(|it| it.client.clone()).collect(), seed);
    let shape = Shape {
        per_second: (time.as_secs_f64() * 2.0).min(100.0),
        namespaces: 200,
        job_every: 100.min(time.as_secs() as usize * 2),
        has_reader: true,
    };
    mix.fill(shape.namespaces).await?;
    let mut cluster = Cluster {
        replicas,
        stand_in,
        strikes,
        slowest_return: Duration::ZERO,
        install,
    };
    let (tally, faults) = tokio::join!(mix.run(shape, time), cluster.harass(time, seed));
    println!("{} faults, {}", faults?, tally.summary(time));
    ensure!(
        tally.violations.is_empty(),
        "{} violations, such as: {}",
        tally.violations.len(),
        tally.violations[0]
    );
    println!(
        "no stale read or leak; {}",
        mix.audit(Duration::from_secs(90)).await?
    );
    cluster.check_recovery().await
}

/// The lease tracker starts with the first call that needs it.
async fn list_leases(replica: &Server) -> Result<serde_json::Value, Failed> {
    replica
        .client
        .call("change", json!({"action": "status", "change": CHANGE}))
        .await
}

impl Cluster {
    async fn harass(&mut self, time: Duration, seed: u64) -> anyhow::Result<usize> {
        let (began, turn, mut random) = (
            Instant::now(),
            (time / FAULTS.len() as u32).min(Duration::from_secs(15)),
            fastrand::Rng::with_seed(seed),
        );
        let count = time.div_duration_f64(turn).round() as u32;
        for (fault, number) in FAULTS.into_iter().cycle().zip(1..=count) {
            sleep(turn.mul_f64(random.f64() / 4.0)).await;
            match fault {
                Fault::EndReplica(signal) => {
                    self.replicas[random.usize(..3)].restart(signal).await?
                }
                Fault::EndPostgres(signal) => self.end_postgres(signal).await?,
                Fault::Providers(outage) => {
                    self.stand_in.script().outage = Some(outage);
                    sleep(turn / 2).await;
                    self.stand_in.script().outage = None;
                }
                Fault::Strike(kind) => {
                    let _ = list_leases(&self.replicas[0]).await;
                    ACTORS.iter().try_for_each(|actor| {
                        std::fs::write(self.strikes.join(format!("{actor}.{kind}")), "")
                    })?;
                    let _ = self.replicas[0]
                        .client
                        .call("foundation_maintenance_run", json!({}))
                        .await;
                }
            }
            self.stand_in.script().prompts.clear();
            tokio::time::sleep_until(began + turn * number).await;
        }
        Ok(count as usize)
    }

    /// A replica starts it again. The time runs from when PostgreSQL says that it is ready.
    async fn end_postgres(&mut self, signal: Signal) -> anyhow::Result<()> {
        let (former, ended) = (
            self.install
                .postgres()
                .context("PostgreSQL is not running")?
                .pid,
            Instant::now(),
        );
        kill(former, signal)?;
        while !self
            .install
            .postgres()
            .is_some_and(|it| it.pid != former && it.is_ready)
        {
            ensure!(
                ended.elapsed() < Duration::from_secs(60),
                "PostgreSQL did not come back"
            );
            sleep(Duration::from_millis(10)).await;
        }
        let back = Instant::now();
        for replica in &self.replicas {
            while !replica.client.is_ok("/ready").await {
                ensure!(
                    back.elapsed() < READY_WITHIN,
                    "a replica was not ready within {READY_WITHIN:?} of the database"
                );
                sleep(Duration::from_millis(10)).await;
            }
        }
        self.slowest_return = self.slowest_return.max(back.elapsed());
        Ok(())
    }

    /// Every actor runs again, and no maintenance job is left.
    async fn check_recovery(mut self) -> anyhow::Result<()> {
        let unstruck = Vec::from_iter(
            std::fs::read_dir(&self.strikes)?
                .flatten()
                .map(|it| it.file_name()),
        );
        std::fs::remove_dir_all(&self.strikes)?;
        let deadline = Instant::now() + Duration::from_secs(60);
        for replica in &self.replicas {
            loop {
                let state = replica
                    .client
                    .call("foundation_diagnostics", json!({}))
                    .await?;
                let is_well = |actor: &serde_json::Value| {
                    actor["state"] == "running" && actor["mailboxDepth"] == 0
                };
                if state["actors"]
                    .as_array()
                    .is_some_and(|it| it.iter().all(is_well))
                    && state["maintenance"]["running"] != true
                    && state["maintenance"]["queued"] == 0
                {
                    break;
                }
                ensure!(
                    Instant::now() < deadline,
                    "a replica did not recover: {} {}",
                    state["actors"],
                    state["maintenance"]
                );
                sleep(Duration::from_millis(200)).await;
            }
            list_leases(replica).await?;
        }
        let peak = self
            .replicas
            .iter()
            .map(Server::peak_megabytes)
            .max()
            .unwrap_or(0);
        println!(
            "every actor runs; ready at most {:.0?} after the database; peak memory {peak} MB; strikes that found no actor: {unstruck:?}",
            self.slowest_return
        );
        for replica in &mut self.replicas {
            replica.stop(Signal::SIGTERM).await?;
        }
        Ok(())
    }
}
