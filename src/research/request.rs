//! What a job was asked to do, with the settings' defaults filled in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::parts;
use super::{Error, Result};
use crate::auth::Grants;
use crate::config::{Config, ModelSpec, Seconds};
use crate::count::Count;
use crate::memory::fields::{Namespace, within};

const LONGEST_TEXT: usize = 200_000;
const SEARCH_TIME: Seconds = Seconds(std::time::Duration::from_secs(360));

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Start {
    /// The question to research. For extract, what to keep of each page.
    pub query: Option<String>,
    /// Memory to consult first, and where `remember` stores.
    pub namespace: Option<Namespace>,
    /// Store the verified findings as memories.
    #[serde(default)]
    pub remember: bool,
    /// Rounds of searching.
    pub max_iterations: Option<Count<1, 10, 3>>,
    /// Topics in a round.
    pub max_sub_queries: Option<Count<1, 20, 5>>,
    pub max_sources_per_query: Option<Count<1, 50, 5>>,
    /// Topics researched at once.
    pub max_concurrent: Option<Count<1, 10, 8>>,
    /// Read each page, and not only what the search shows of it.
    pub follow_links: Option<bool>,
    /// Seconds for each search.
    #[schemars(with = "Option<f64>")]
    pub timeout_per_operation: Option<Seconds>,
    /// Seconds for the whole job; 0 for no limit.
    #[schemars(with = "Option<f64>")]
    pub task_timeout: Option<Seconds>,
    /// The model that plans, analyses and writes, such as [cli]claude:opus.
    #[schemars(with = "Option<String>")]
    pub provider_id: Option<ModelSpec>,
    /// Context for planning.
    pub system_prompt: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub query: String,
    pub namespace: Option<Namespace>,
    pub remember: bool,
    pub max_iterations: usize,
    pub max_sub_queries: usize,
    pub max_sources: usize,
    pub max_concurrent: usize,
    pub follow_links: bool,
    pub search_timeout: Seconds,
    /// Zero for none.
    pub timeout: Seconds,
    pub provider: Option<ModelSpec>,
    pub context: Option<String>,
    /// The trace of the call that started the job, which any process that takes it continues.
    pub traceparent: Option<String>,
}

impl Request {
    pub fn new(start: Start, grants: &Grants, config: &Config) -> Result<Self> {
        let settings = &config.research;
        let bounded = |name: &str, text: String| {
            within(text, LONGEST_TEXT).map_err(|fault| Error::Invalid(format!("{name} {fault}")))
        };
        let query = start
            .query
            .map(|it| it.trim().to_owned())
            .filter(|it| !it.is_empty());
        let query = query
            .ok_or_else(|| Error::Invalid("query is required to start research".to_owned()))?;
        start
            .namespace
            .iter()
            .try_for_each(|name| grants.check_read(name))?;
        if start.remember {
            grants.check_write(&start.namespace.clone().unwrap_or_default())?;
        }
        // A caller must not aim the server at a URL, and a client spends only on what the operator chose.
        let needs_listing = |spec: &&ModelSpec| {
            grants.client.is_some() || matches!(spec, ModelSpec::Compatible(..))
        };
        if let Some(spec) = start
            .provider_id
            .as_ref()
            .filter(needs_listing)
            .filter(|spec| !parts::is_configured(config, spec))
        {
            return Err(Error::Invalid(format!(
                "provider_id {spec} is not in the server's settings; add it to [consultation] priority"
            )));
        }
        Ok(Self {
            traceparent: crate::telemetry::traces::parent(),
            query: bounded("query", query)?,
            context: start
                .system_prompt
                .map(|text| bounded("system_prompt", text))
                .transpose()?,
            namespace: start.namespace,
            remember: start.remember,
            max_iterations: start
                .max_iterations
                .map_or(settings.deep_research_max_iterations, Count::get),
            max_sub_queries: start
                .max_sub_queries
                .map_or(settings.deep_research_max_sub_queries, Count::get),
            max_sources: start
                .max_sources_per_query
                .map_or(settings.deep_research_max_sources, Count::get),
            max_concurrent: start
                .max_concurrent
                .map_or(settings.deep_research_max_concurrent, Count::get),
            follow_links: start
                .follow_links
                .unwrap_or(settings.deep_research_follow_links),
            search_timeout: start
                .timeout_per_operation
                .filter(|it| !it.0.is_zero())
                .unwrap_or(SEARCH_TIME),
            timeout: start.task_timeout.unwrap_or(settings.deep_research_timeout),
            provider: start.provider_id,
        })
    }
}
