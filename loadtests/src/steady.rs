//! One server with the local model: under a usual load, under far too much, and for a long time.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use crate::mix::{Mix, Shape, Tally, percentile};
use crate::research::{UNLIMITED, usual_pace};
use crate::server::{Install, Server};
use crate::stand_in::StandIn;

const USUAL: Shape = Shape {
    per_second: 100.0,
    namespaces: 100,
    job_every: 1000,
    has_reader: false,
};
const JOB_PATIENCE: Duration = Duration::from_secs(120);
const SOAK_INDEX_MB: u32 = 32;
/// What the allocator's own noise amounts to.
const MOST_GROWTH_MB: f64 = 1.5;

struct Bench {
    server: Server,
    mix: Mix,
    stand_in: StandIn,
    _install: Install,
}

impl Bench {
    async fn start(
        program: &Path,
        namespaces: usize,
        variables: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let stand_in = StandIn::start().await?;
        *stand_in.script() = usual_pace();
        let install = Install::new(program, &stand_in, UNLIMITED, &std::env::temp_dir())?;
        let server = Server::start(&install, variables).await?;
        println!("serving at {}", server.client.url);
        let mix = Mix::new(vec![server.client.clone()], 1);
        mix.fill(namespaces).await?;
        Ok(Self {
            server,
            mix,
            stand_in,
            _install: install,
        })
    }

    async fn run(&self, shape: Shape, time: Duration) -> anyhow::Result<(Tally, Duration)> {
        let began = Instant::now();
        let tally = self.mix.run(shape, time).await;
        self.stand_in.script().prompts.clear();
        ensure!(tally.violations.is_empty(), "{:?}", tally.violations);
        Ok((tally, began.elapsed()))
    }

    async fn finish(mut self) -> anyhow::Result<()> {
        println!(
            "peak memory {} MB; {}",
            self.server.peak_megabytes(),
            self.mix.audit(JOB_PATIENCE).await?
        );
        self.server.stop(Signal::SIGTERM).await
    }
}

pub async fn load(program: &Path, time: Duration) -> anyhow::Result<()> {
    let bench = Bench::start(program, USUAL.namespaces, &[]).await?;
    let (tally, took) = bench.run(USUAL, time).await?;
    println!(
        "{} offered a second: {}",
        USUAL.per_second,
        tally.summary(took)
    );
    ensure!(tally.failures.is_empty(), "some calls failed");
    bench.finish().await
}

/// Raises the rate until calls are shed, and then offers five times the most that was served.
pub async fn overload(program: &Path, time: Duration) -> anyhow::Result<()> {
    let bench = Bench::start(program, 1000, &[]).await?;
    let at = |per_second| Shape {
        per_second,
        namespaces: 1000,
        job_every: usize::MAX,
        ..USUAL
    };
    let (mut rate, mut peak) = (200.0, 0.0_f64);
    loop {
        let (tally, took) = bench.run(at(rate), time / 4).await?;
        let served = tally.served() as f64 / took.as_secs_f64();
        println!(
            "{rate:.0} offered a second: {served:.0} served, recall p95 {:.1?}",
            percentile(tally.times("recall"), 0.95)
        );
        peak = peak.max(served);
        if !tally.times("shed").is_empty() || served < rate * 0.7 {
            break;
        }
        rate *= 1.25;
    }
    let mut probes = Vec::new();
    let probing = async {
        loop {
            let asked = Instant::now();
            ensure!(
                bench.server.client.is_ok("/live").await,
                "/live did not answer"
            );
            probes.push(asked.elapsed());
            sleep(Duration::from_millis(200)).await;
        }
    };
    let (tally, took) = tokio::select! {
        ran = bench.run(at(peak * 5.0), time) => ran?,
        failed = probing => return failed,
    };
    let share = tally.served() as f64 / took.as_secs_f64() / peak;
    println!(
        "{:.0} offered a second: {}\n  {:.0}% of the peak of {peak:.0}; slowest /live {:.1?}",
        peak * 5.0,
        tally.summary(took),
        share * 100.0,
        percentile(&probes, 1.0)
    );
    bench.finish().await?;
    ensure!(
        tally.failures.is_empty() && share >= 0.8,
        "the server did not hold up"
    );
    Ok(())
}

/// The index gets less memory than its namespaces need, so that it must evict.
pub async fn soak(program: &Path, time: Duration) -> anyhow::Result<()> {
    let shape = Shape {
        namespaces: 10_000,
        ..USUAL
    };
    let bench = Bench::start(
        program,
        shape.namespaces,
        &[("INDEX_MEMORY_MB", &SOAK_INDEX_MB.to_string())],
    )
    .await?;
    let mut memory = Vec::new();
    for tenth in 1..=10 {
        let (tally, _) = bench.run(shape, time / 10).await?;
        let metric = bench.server.client.metrics().await?;
        let (resident, index, connections) = (
            metric("process_resident_memory_bytes") / 1048576.0,
            metric("index_bytes") / 1048576.0,
            metric("db_pool_connections"),
        );
        println!(
            "{:?}: {resident:.1} MB, {} descriptors, {connections} database connections, index {index:.1} MB in {} namespaces, recall p50 {:.1?} and p99 {:.1?}, failures {:?}",
            time / 10 * tenth,
            metric("process_open_fds"),
            metric("index_namespaces"),
            percentile(tally.times("recall"), 0.5),
            percentile(tally.times("recall"), 0.99),
            tally.failures,
        );
        ensure!(
            index <= f64::from(SOAK_INDEX_MB) && connections <= metric("db_pool_limit"),
            "a budget was passed"
        );
        memory.push(resident);
    }
    bench.finish().await?;
    let mean = |tenths: &[f64]| tenths.iter().sum::<f64>() / tenths.len() as f64;
    let growth = mean(&memory[7..]) - mean(&memory[4..7]);
    ensure!(
        growth <= MOST_GROWTH_MB,
        "memory is still growing, by {growth:.1} MB in three tenths of the run"
    );
    Ok(())
}
