//! Turns sqlx's note of each statement into a measurement and a span. Values are bound apart, so they never appear.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Span, SpanKind, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;

pub const TARGET: &str = "sqlx::query";

pub struct Queries(pub Option<SdkTracer>);

#[derive(Default)]
struct Statement {
    seconds: f64,
    summary: String,
}

impl Visit for Statement {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "elapsed_secs" {
            self.seconds = value;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "summary" {
            value.clone_into(&mut self.summary);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: Subscriber> Layer<S> for Queries {
    fn on_event(&self, event: &Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        let mut statement = Statement::default();
        event.record(&mut statement);
        metrics::histogram!("foundation_db_query_duration_seconds").record(statement.seconds);
        // Polling belongs to no trace, and would drown those that matter.
        let parent = Context::current();
        let Some(tracer) = self.0.as_ref().filter(|_| parent.has_active_span()) else {
            return;
        };
        let operation = statement
            .summary
            .split(' ')
            .next()
            .unwrap_or_default()
            .to_owned();
        let attributes = [
            KeyValue::new("db.system.name", "postgresql"),
            KeyValue::new("db.operation.name", operation.clone()),
            KeyValue::new("db.query.summary", statement.summary),
        ];
        let began =
            SystemTime::now() - Duration::try_from_secs_f64(statement.seconds).unwrap_or_default();
        tracer
            .span_builder(operation)
            .with_kind(SpanKind::Client)
            .with_start_time(began)
            .with_attributes(attributes)
            .start_with_context(tracer, &parent)
            .end();
    }
}
