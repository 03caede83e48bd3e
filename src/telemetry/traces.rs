//! OpenTelemetry spans, named and labelled by the HTTP, MCP and GenAI conventions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context as _;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::field::Empty;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Apart from the logs' targets, so that log lines stay short.
pub(super) const TARGET: &str = "otel";
pub const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// None unless the standard variables ask for OTLP.
pub(super) fn provider() -> anyhow::Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty());
    let has_endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .is_some();
    let is_wanted = variable("OTEL_TRACES_EXPORTER").map_or(has_endpoint, |it| it.contains("otlp"));
    if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        return Ok(None);
    }
    let protocol = match variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        .or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"))
        .as_deref()
    {
        None | Some("http/protobuf") => opentelemetry_otlp::Protocol::HttpBinary,
        Some("http/json") => opentelemetry_otlp::Protocol::HttpJson,
        Some(other) => {
            // Such variables are often set for a whole machine, so they must not stop a start.
            eprintln!(
                "warning: no traces are sent, because the OTLP protocol is {other}; use http/protobuf or http/json"
            );
            return Ok(None);
        }
    };
    let exporter = opentelemetry_otlp::WithExportConfig::with_protocol(
        opentelemetry_otlp::SpanExporter::builder().with_http(),
        protocol,
    )
    .build()
    .context("the OTEL_ settings are not valid")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
    let resource = if is_named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("foundation")
    };
    Ok(Some(
        SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(Watched {
                exporter,
                is_failing: AtomicBool::new(false),
            })
            .build(),
    ))
}

/// Says once when the collector stops taking spans.
#[derive(Debug)]
struct Watched {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.exporter.export(batch).await;
        // The error is left out, since it can hold the collector's address with its password.
        if !self.is_failing.swap(sent.is_err(), Ordering::Relaxed) && sent.is_err() {
            tracing::warn!("the trace collector is not taking spans, so they are dropped");
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Makes a new span continue the trace that `carrier` names, if it names one.
pub fn continued<'a>(span: Span, carrier: impl Fn(&str) -> Option<&'a str>) -> Span {
    if !span.is_disabled() {
        let fields: HashMap<String, String> = [PARENT, STATE]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), carrier(name)?.to_owned())))
            .collect();
        let parent = TraceContextPropagator::new()
            .extract_with_context(&opentelemetry::Context::new(), &fields);
        if parent.span().span_context().is_valid() {
            let _ = span.set_parent(parent);
        }
    }
    span
}

/// The `traceparent` that continues the current span.
pub fn parent() -> Option<String> {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&opentelemetry::Context::current(), &mut fields);
    fields.remove(PARENT)
}

pub fn fail(span: &Span, kind: &str) {
    span.record("error.type", kind)
        .record("otel.status_code", "error");
}

pub fn request(method: &str, route: &str) -> Span {
    info_span!(target: TARGET, "request", otel.name = format!("{method} {route}"), otel.kind = "server", http.request.method = method, http.route = route, http.response.status_code = Empty, error.type = Empty, otel.status_code = Empty)
}

pub fn tool_call(tool: &str) -> Span {
    info_span!(target: TARGET, "tool", otel.name = format!("tools/call {tool}"), otel.kind = "server", mcp.method.name = "tools/call", gen_ai.operation.name = "execute_tool", gen_ai.tool.name = tool, error.type = Empty, otel.status_code = Empty)
}

/// `operation` is `chat` or `embeddings`.
pub fn model_call(operation: &str, provider: &str, model: &str) -> Span {
    info_span!(
        target: TARGET, "model", otel.name = format!("{operation} {model}"), otel.kind = "client", gen_ai.operation.name = operation, gen_ai.provider.name = provider,
        gen_ai.request.model = model, gen_ai.usage.input_tokens = Empty, gen_ai.usage.output_tokens = Empty, error.type = Empty, otel.status_code = Empty,
    )
}

/// Without the URL, which can hold a query or a key.
pub fn service_call(service: &str) -> Span {
    info_span!(target: TARGET, "service", otel.name = service, otel.kind = "client", peer.service = service, error.type = Empty, otel.status_code = Empty)
}

pub fn research_job(id: &str) -> Span {
    info_span!(target: TARGET, parent: None, "research", otel.name = "invoke_workflow deep_research", gen_ai.operation.name = "invoke_workflow", gen_ai.workflow.name = "deep_research", research.id = id, error.type = Empty, otel.status_code = Empty)
}
