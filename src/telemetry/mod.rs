//! Logs, metrics and traces. None of them ever holds a secret or a memory's text.

pub mod metrics;
mod queries;
pub mod traces;

use foundation_actors::faults::{self, Fault};
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Config, LogFormat, LogLevel};

/// A collector that hangs must not hold up the exit.
const LAST_EXPORT: std::time::Duration = std::time::Duration::from_secs(1);

/// Sends the spans that are still buffered when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0
            .take()
            .map(|provider| provider.shutdown_with_timeout(LAST_EXPORT));
    }
}

pub fn start(config: &Config) -> anyhow::Result<Telemetry> {
    let level = match config.logging.level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // Libraries log whole requests and rows, so only our own crates are heard.
    let ours = Targets::new().with_target("foundation", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let lines = match config.logging.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let provider = traces::provider()?;
    let tracer = provider.as_ref().map(|it| it.tracer("foundation"));
    let only = |target: &str| Targets::new().with_target(target, Level::TRACE);
    let mut layers = vec![lines.with_filter(ours).boxed()];
    layers.extend(tracer.clone().map(|tracer| {
        let spans = tracing_opentelemetry::layer()
            .with_tracer(tracer)
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        spans.with_filter(only(traces::TARGET)).boxed()
    }));
    if config.metrics.enabled {
        metrics::install()?;
    }
    layers.extend((config.metrics.enabled || tracer.is_some()).then(|| {
        queries::Queries(tracer)
            .with_filter(only(queries::TARGET))
            .boxed()
    }));
    tracing_subscriber::registry().with(layers).init();
    listen_for_faults();
    Ok(Telemetry(provider))
}

/// For the fault trials: a file named after an actor, in this folder, makes it panic or hang once.
fn listen_for_faults() {
    let Some(folder) = std::env::var_os("FOUNDATION_TEST_FAULTS_DIR").map(std::path::PathBuf::from)
    else {
        return;
    };
    faults::install(Box::new(move |actor| {
        let is_due =
            |kind: &str| std::fs::remove_file(folder.join(format!("{actor}.{kind}"))).is_ok();
        is_due("panic")
            .then_some(Fault::Panic)
            .or_else(|| is_due("hang").then_some(Fault::Hang))
    }));
}
