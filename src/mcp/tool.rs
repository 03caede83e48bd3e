//! A tool: its listing, and a function from typed arguments to a JSON result.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::arguments;
use crate::app::Starting;
use crate::auth::Grants;
use crate::memory::{self, Memory};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// Exactly these tools are open to read-only credentials.
    ReadOnly,
    Destructive,
    Idempotent,
    OpenWorld,
}

pub enum Failure {
    Arguments(String),
    Memory(memory::Error),
    /// An envelope that says so. To MCP it is a result like any other.
    Enveloped(String),
    Other(String),
}

impl From<memory::Error> for Failure {
    fn from(error: memory::Error) -> Self {
        Self::Memory(error)
    }
}

/// What a tool's function works with.
pub struct Call {
    pub app: Starting,
    pub memory: Arc<Memory>,
    pub grants: Grants,
}

type Reply = BoxFuture<'static, Result<String, Failure>>;

pub struct Tool {
    pub listing: rmcp::model::Tool,
    run: Box<dyn Fn(Starting, Grants, JsonObject) -> Reply + Send + Sync>,
}

impl Tool {
    pub fn new<A, R, F>(
        name: &'static str,
        hints: &[Hint],
        description: &'static str,
        run: fn(Call, A) -> F,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize,
        F: Future<Output = memory::Result<R>> + Send + 'static,
    {
        let is_read_only = hints.contains(&Hint::ReadOnly);
        Self::unchecked::<A, _>(
            name,
            hints,
            description,
            move |app, grants, schema, given| async move {
                if !is_read_only {
                    grants.check_may_write().map_err(memory::Error::from)?;
                }
                let arguments = arguments::read(&schema, given).map_err(|fault| {
                    Failure::Arguments(format!("Invalid arguments for {name}: {fault}"))
                })?;
                let memory = Arc::clone(&app.wait().await.memory);
                let result = run(
                    Call {
                        app,
                        memory,
                        grants,
                    },
                    arguments,
                )
                .await?;
                Ok(serde_json::to_string(&result).expect("results have string keys"))
            },
        )
    }

    /// A tool that reads its own arguments against the schema of `A`, and checks its own caller.
    pub fn unchecked<A: JsonSchema, F>(
        name: &'static str,
        hints: &[Hint],
        description: &'static str,
        run: impl Fn(Starting, Grants, Arc<JsonObject>, JsonObject) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, Failure>> + Send + 'static,
    {
        let schema = Arc::new(arguments::schema_of::<A>());
        let annotations = ToolAnnotations::new()
            .read_only(hints.contains(&Hint::ReadOnly))
            .destructive(hints.contains(&Hint::Destructive))
            .idempotent(hints.contains(&Hint::Idempotent))
            .open_world(hints.contains(&Hint::OpenWorld));
        Self {
            listing: rmcp::model::Tool::new(name, description, Arc::clone(&schema))
                .with_annotations(annotations),
            run: Box::new(move |app, grants, given| {
                run(app, grants, Arc::clone(&schema), given).boxed()
            }),
        }
    }

    pub fn call(&self, app: Starting, grants: Grants, arguments: JsonObject) -> Reply {
        (self.run)(app, grants, arguments)
    }
}

/// How the tools that came from foundry-mcp answer, whether they succeed or fail.
#[derive(Clone)]
pub struct Envelope {
    pub data: Value,
    pub error: Option<String>,
}

impl Envelope {
    pub fn into_reply(self) -> Result<String, Failure> {
        let success = self.error.is_none();
        let text = json!({"success": success, "data": self.data, "error": self.error, "meta": {"version": "response-v2", "request_id": uuid::Uuid::new_v4()}}).to_string();
        if success {
            Ok(text)
        } else {
            Err(Failure::Enveloped(text))
        }
    }
}
