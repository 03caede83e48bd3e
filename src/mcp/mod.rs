//! The MCP adapter: tools in, operations out. It has no rules of its own.

mod arguments;
mod atom_tools;
mod autonomy_tools;
mod change_tool;
mod edit_tools;
mod guides;
mod maintenance_tools;
mod memory_tools;
mod reference;
mod research_tool;
mod slow_calls;
pub mod stdio;
mod tool;
pub mod wire;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorCode,
    GetPromptRequestParams, GetPromptResponse, Implementation, JsonObject, ListPromptsResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, ResourceContents, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use tracing::{Instrument, Span};

use crate::app::Starting;
use crate::auth::{Denied, Grants};
use crate::change::Changes;
use crate::config::{Config, ToolProfile};
use crate::memory;
use crate::memory::fields::namespace_or_all;
use crate::telemetry::metrics::{Timer, outcome};
use crate::telemetry::traces;
use crate::text::size::prefix;
use tool::{Failure, Tool};

pub const FORBIDDEN: i32 = -32003;

/// Whether a call spends most of its time waiting on a job or a command.
pub fn waits(params: &serde_json::Value) -> bool {
    match params["name"].as_str() {
        Some(research_tool::NAME) => research_tool::waits(&params["arguments"]),
        Some(change_tool::NAME | autonomy_tools::TASK | autonomy_tools::REVIEW) => true,
        _ => false,
    }
}

/// Who made an HTTP request. A refusal is noted here, so that HTTP can answer it with a 403.
#[derive(Clone)]
pub struct Caller {
    pub grants: Grants,
    pub refusal: Arc<OnceLock<Denied>>,
    pub span: Span,
    /// Whatever the transport holds for as long as the call is at work.
    pub ticket: Arc<dyn Any + Send + Sync>,
}

impl Caller {
    fn refuse(&self, error: memory::Error) -> ErrorData {
        let memory::Error::Denied(denied) = error else {
            return ErrorData::internal_error(error.to_string(), None);
        };
        let _ = self.refusal.set(denied);
        ErrorData::new(ErrorCode(FORBIDDEN), denied.to_string(), None)
    }
}

#[derive(Clone)]
pub struct Server {
    app: Starting,
    changes: Arc<Changes>,
    tools: Arc<[Tool]>,
    /// The grants of a transport that has no credentials.
    ambient: Option<Grants>,
}

impl Server {
    pub fn new(
        config: &Config,
        app: Starting,
        changes: Arc<Changes>,
        ambient: Option<Grants>,
    ) -> Self {
        let profile = config.server.tool_profile;
        let mut tools = memory_tools::all(profile);
        if profile == ToolProfile::Full {
            tools.extend(atom_tools::all().into_iter().chain(edit_tools::all()));
            if config.server.expose_maintenance_tools {
                tools.extend(maintenance_tools::all());
            }
        }
        tools.extend(config.research.enabled.then(research_tool::tool));
        tools.extend(autonomy_tools::all(&config.feature_flags, &changes));
        tools.push(change_tool::tool(Arc::clone(&changes)));
        Self {
            app,
            changes,
            tools: tools.into(),
            ambient,
        }
    }

    fn caller(&self, context: &RequestContext<RoleServer>) -> Result<Caller, ErrorData> {
        let parts = context.extensions.get::<hyper::http::request::Parts>();
        let ambient = || {
            self.ambient.clone().map(|grants| Caller {
                grants,
                refusal: Arc::default(),
                span: Span::none(),
                ticket: Arc::new(()),
            })
        };
        let caller = parts
            .and_then(|parts| parts.extensions.get::<Caller>())
            .cloned()
            .or_else(ambient);
        caller.ok_or_else(|| ErrorData::new(ErrorCode(FORBIDDEN), "The caller is unknown", None))
    }

    async fn stats(&self, grants: &Grants) -> memory::Result<String> {
        let memory = &self.app.wait().await.memory;
        let smart_model = memory.smart_model_state(grants).await?;
        let mut stats = json!(memory.stats(grants, None).await?);
        stats["smartModel"] = smart_model;
        Ok(stats.to_string())
    }

    fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.listing.name == name)
    }

    async fn call(
        &self,
        caller: &Caller,
        request: CallToolRequestParams,
        meta: &JsonObject,
    ) -> Result<String, Failure> {
        let name = &request.name;
        let tool = self
            .tool(name)
            .ok_or_else(|| Failure::Arguments(format!("Tool {name} not found")))?;
        let label = tool.listing.name.to_string();
        let span = traces::continued(caller.span.in_scope(|| traces::tool_call(name)), |name| {
            meta.get(name)?.as_str()
        });
        let _timer = Timer::start(
            metrics::histogram!("foundation_tool_duration_seconds", "tool" => label.clone()),
        );
        let (call, ticket) = (
            tool.call(
                Arc::clone(&self.app),
                caller.grants.clone(),
                request.arguments.unwrap_or_default(),
            ),
            Arc::clone(&caller.ticket),
        );
        // A task of its own, so that a panic fails this call alone.
        let work = tokio::spawn(
            call.inspect(move |_| drop(ticket))
                .instrument(span.clone())
                .instrument(caller.span.clone()),
        );
        let result = work
            .await
            .map_err(|error| memory::Error::from(error).into())
            .flatten();
        let is_ok = result.is_ok();
        let labels = [("tool", label), ("outcome", outcome(is_ok).to_owned())];
        metrics::counter!("foundation_tool_calls_total", &labels).increment(1);
        if !is_ok {
            traces::fail(&span, "tool_error");
        }
        result
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_resources()
            .enable_prompts()
            .build();
        capabilities.logging = Some(Default::default());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(
                "foundation-mcp",
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(guides::INSTRUCTIONS)
    }

    /// Logs go to standard error and none to the client, so every level is already honoured.
    #[allow(deprecated)]
    async fn set_level(
        &self,
        _: rmcp::model::SetLevelRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_tool(&self, name: &str) -> Option<rmcp::model::Tool> {
        self.tool(name).map(|tool| tool.listing.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let grants = self.caller(&context)?.grants;
        let listings = self
            .tools
            .iter()
            .map(|tool| &tool.listing)
            .filter(|it| match &*it.name {
                research_tool::NAME => grants.may_research,
                change_tool::NAME => grants.may_change && self.changes.has_project(),
                autonomy_tools::TASK | autonomy_tools::REVIEW => {
                    grants.may_change && self.changes.has_workspace()
                }
                _ => true,
            });
        Ok(ListToolsResult::with_all_items(listings.cloned().collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller = self.caller(&context)?;
        let failed = |label: &str, message: &str| {
            CallToolResult::error(vec![ContentBlock::text(format!(
                "{label}: {}",
                prefix(message, 1000)
            ))])
        };
        let result = match self.call(&caller, request, &context.meta).await {
            Ok(json) | Err(Failure::Enveloped(json)) => {
                CallToolResult::success(vec![ContentBlock::text(json)])
            }
            Err(Failure::Arguments(message)) => failed("MCP error -32602", &message),
            Err(Failure::Memory(denied @ memory::Error::Denied(_))) => {
                return Err(caller.refuse(denied));
            }
            Err(Failure::Other(message)) => CallToolResult::error(vec![ContentBlock::text(
                format!("Foundation error: {}", prefix(&message, 20_000)),
            )]),
            Err(Failure::Memory(error)) => failed("Foundation error", &error.to_string()),
        };
        Ok(result.into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(guides::resources()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let caller = self.caller(&context)?;
        let (text, mime_type) = match request.uri.as_str() {
            guides::ABOUT_URI => (guides::ABOUT.to_owned(), "text/markdown"),
            guides::STATS_URI => (
                self.stats(&caller.grants)
                    .await
                    .map_err(|error| caller.refuse(error))?,
                "application/json",
            ),
            uri => {
                return Err(ErrorData::resource_not_found(
                    "Resource not found",
                    Some(json!({"uri": uri})),
                ));
            }
        };
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(text, request.uri).with_mime_type(mime_type),
        ])
        .into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(guides::prompts()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        if request.name != guides::POLICY_PROMPT {
            return Err(ErrorData::invalid_params("Prompt not found", None));
        }
        let given = request
            .arguments
            .unwrap_or_default()
            .remove("namespace")
            .unwrap_or_default();
        let namespace = namespace_or_all(given)
            .map_err(|fault| ErrorData::invalid_params(format!("namespace {fault}"), None))?;
        Ok(guides::policy(&namespace.unwrap_or_default()).into())
    }
}
