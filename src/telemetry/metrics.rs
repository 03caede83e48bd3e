//! The Prometheus recorder. Every label takes its value from a fixed set, never from a caller.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use metrics::{Histogram, counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const SECONDS: [f64; 17] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    120.0, 600.0,
];
const UPKEEP: Duration = Duration::from_secs(5);
/// These start at zero, so that a rate sees their first event.
const COUNTERS: [(&str, &str, &[&str]); 11] = [
    ("foundation_http_shed_total", "", &[]),
    ("foundation_db_errors_total", "", &[]),
    ("foundation_embedding_cache_hits_total", "", &[]),
    ("foundation_job_leases_lost_total", "", &[]),
    (
        "foundation_embedding_batches_total",
        "outcome",
        &["ok", "error"],
    ),
    (
        "foundation_provider_requests_total",
        "outcome",
        &["ok", "error", "throttled"],
    ),
    (
        "foundation_model_tokens_total",
        "direction",
        &["input", "output"],
    ),
    (
        "foundation_ledger_reservations_total",
        "outcome",
        &["granted", "declined"],
    ),
    (
        "foundation_maintenance_jobs_total",
        "outcome",
        &["ok", "error"],
    ),
    (
        "foundation_research_jobs_total",
        "outcome",
        &["ok", "error"],
    ),
    (
        "foundation_lease_requests_total",
        "outcome",
        &["granted", "denied"],
    ),
];

static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();

pub(super) fn install() -> anyhow::Result<()> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&SECONDS)?
        .install_recorder()?;
    for (name, label, values) in COUNTERS {
        values
            .iter()
            .for_each(|value| counter!(name, label => *value).absolute(0));
        if values.is_empty() {
            counter!(name).absolute(0);
        }
    }
    let recorder = RECORDER.get_or_init(|| recorder);
    // Without this, samples pile up for as long as nobody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            recorder.run_upkeep();
        }
    });
    Ok(())
}

pub fn render() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|it| {
        it.strip_prefix("VmRSS:")?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()
    });
    resident.into_iter().for_each(|kilobytes| {
        gauge!("foundation_process_resident_memory_bytes").set(kilobytes * 1024.0)
    });
    std::fs::read_dir("/dev/fd")
        .into_iter()
        .for_each(|open| gauge!("foundation_process_open_fds").set(open.count() as f64));
    RECORDER
        .get()
        .map(PrometheusHandle::render)
        .unwrap_or_default()
}

pub fn outcome(is_ok: bool) -> &'static str {
    if is_ok { "ok" } else { "error" }
}

/// Records how long it lived, so that work which fails or is dropped counts too.
pub struct Timer(Histogram, Instant);

impl Timer {
    pub fn start(histogram: Histogram) -> Self {
        Self(histogram, Instant::now())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct Presence(metrics::Gauge);

impl Presence {
    pub fn of(gauge: metrics::Gauge) -> Self {
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
