//! Every setting: its TOML key, type, default, variables and check.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use super::Namespaces;
use super::autonomy::{GatePolicy, Profile};
use super::layers::Trust::{Always, Inside, Never, Only, UnlessSet};
use super::layers::{Layers, Spec};
use super::research::*;
use super::values::*;

/// `key: Type = "default", env [VARIABLES], check f, project Trust;`
///
/// A project's file arrives with a cloned repository, so it may set only keys marked `project`.
/// A setting's one-line comment is its entry in `docs/settings.md`.
macro_rules! settings {
    ($($section:ident: $Section:ident {$(
        $(#[doc = $note:literal])?
        $key:ident: $type:ty = $default:literal, env [$($variable:ident),*]
            $(, check $check:expr)? $(, project $project:expr)?;
    )*})*) => {
        #[derive(Debug, Clone)]
        pub struct Config {
            $(pub $section: $Section),*
        }

        $(
            #[derive(Debug, Clone)]
            pub struct $Section {
                $(pub $key: $type),*
            }
        )*

        pub(super) const SPECS: &[Spec] = &[$($(Spec {
            key: concat!(stringify!($section), ".", stringify!($key)),
            note: concat!($($note)?),
            default: $default,
            variables: &[$(stringify!($variable)),*],
            project: [$($project,)? Never][0],
            accepts: |text| <$type as Setting>::parse(text)$(.and_then($check))?.map(drop),
            secret: <$type as Setting>::SECRET,
        },)*)*];

        impl Config {
            pub(super) fn read(layers: &mut Layers) -> Self {
                Self {$($section: $Section {$(
                    $key: layers.take(
                        concat!(stringify!($section), ".", stringify!($key)),
                        |value: $type| Ok(value)$(.and_then($check))?,
                    ),
                )*}),*}
            }
        }
    };
}

settings! {
    server: Server {
        /// `http` or `stdio`, for `foundation serve`.
        transport: Transport = "http", env [MCP_TRANSPORT];
        host: String = "127.0.0.1", env [HOST];
        /// 0 takes a free one.
        port: u16 = "8787", env [PORT];
        path: String = "/mcp", env [MCP_PATH], check route;
        /// `balanced` or `full`; see [Tools](tools.md).
        tool_profile: ToolProfile = "balanced", env [MCP_TOOL_PROFILE];
        /// Ten more tools under `full`.
        expose_maintenance_tools: bool = "false", env [EXPOSE_MAINTENANCE_TOOLS];
        /// Serves [the console](console.md).
        console: bool = "true", env [CONSOLE_ENABLED];
        /// Addresses or ranges whose `X-Forwarded-For` is believed.
        trusted_proxies: Vec<IpNet> = "", env [TRUSTED_PROXIES];
        /// For `Host` and `Origin`. `HOST` and the public host are added. Empty allows any `Host`.
        allowed_hosts: Vec<String> = "localhost,127.0.0.1,::1", env [ALLOWED_HOSTS];
        /// An HTTPS origin, or HTTP on loopback.
        public_base_url: Option<Url> = "", env [PUBLIC_BASE_URL], check if_set(origin);
        /// Also bounds a stdio line.
        max_request_bytes: usize = "1048576", env [MAX_REQUEST_BYTES], check clamp(1024..=1 << 30);
        /// See [overload](operations.md#overload).
        max_concurrent_requests: usize = "256", env [MAX_CONCURRENT_REQUESTS], check clamp(1..=100_000);
        /// Lowered to what the limit on open files allows.
        max_connections: usize = "4096", env [MAX_CONNECTIONS], check clamp(16..=1_000_000);
        /// For each address; 0 is off.
        rate_limit_per_minute: u32 = "600", env [REQUEST_RATE_LIMIT_PER_MINUTE];
    }
    auth: Auth {
        /// If unset, one is made.
        admin_key: Option<Secret> = "", env [FOUNDATION_ADMIN_KEY, FOUNDATION_API_KEY], check if_set(real_key);
        read_only_key: Option<Secret> = "", env [FOUNDATION_READ_ONLY_KEY], check if_set(real_key);
        /// Further admin keys.
        api_keys: Vec<Secret> = "", env [FOUNDRY_MCP_API_KEYS], check |keys: Vec<Secret>| keys.into_iter().map(real_key).collect::<Result<Vec<_>, _>>();
        /// Refuses `--no-auth`, and asks stdio clients for a key.
        require_auth: bool = "false", env [FOUNDRY_MCP_REQUIRE_AUTH];
        /// The key that a stdio client presents.
        client_key: Option<Secret> = "", env [FOUNDATION_CLIENT_KEY];
        /// For tests: replaces the secret that signs evidence.
        gate_secret: Option<Secret> = "", env [FOUNDRY_MCP_GATE_SECRET];
        /// Names, or prefixes that end in `*`.
        admin_namespaces: Namespaces = "*", env [FOUNDATION_ADMIN_NAMESPACES];
        read_only_namespaces: Namespaces = "*", env [FOUNDATION_READ_ONLY_NAMESPACES];
    }
    oauth: OAuth {
        /// Needs the public URL and the password.
        enabled: bool = "false", env [OAUTH_ENABLED];
        login_password: Option<Secret> = "", env [OAUTH_LOGIN_PASSWORD], check if_set(real_key);
        /// Also admits new clients by metadata document.
        allow_dynamic_registration: bool = "true", env [OAUTH_ALLOW_DYNAMIC_REGISTRATION];
        /// At least 60.
        access_token_ttl_seconds: u32 = "3600", env [OAUTH_ACCESS_TOKEN_TTL_SECONDS], check within(60..=u32::MAX);
        /// At least the access token's.
        refresh_token_ttl_seconds: u32 = "2592000", env [OAUTH_REFRESH_TOKEN_TTL_SECONDS];
        /// For new clients.
        default_namespaces: Namespaces = "*", env [OAUTH_DEFAULT_NAMESPACES];
        rate_limit_per_minute: u32 = "60", env [OAUTH_RATE_LIMIT_PER_MINUTE];
        /// Origins whose metadata documents may be fetched though private or plain HTTP.
        private_metadata_origins: Vec<String> = "", env [OAUTH_PRIVATE_METADATA_ORIGINS];
    }
    storage: Storage {
        /// `~/.foundry-mcp` unless set.
        data_dir: Option<PathBuf> = "", env [FOUNDRY_DATA_DIR];
        /// `~/.cache/foundation` unless set.
        cache_dir: Option<PathBuf> = "", env [FOUNDRY_CACHE_DIR];
        /// Your own PostgreSQL programs, with pgvector installed, in place of the pinned ones.
        postgres_bin_dir: Option<PathBuf> = "", env [FOUNDRY_POSTGRES_BIN_DIR];
    }
    database: Database {
        /// An outside PostgreSQL 16 or newer, with pgvector.
        url: Option<Secret> = "", env [DATABASE_URL];
        /// Writes use at most two thirds.
        pool_size: u32 = "10", env [DATABASE_POOL_SIZE], check clamp(1..=1000);
        /// If off, an older schema stops the start.
        auto_migrate: bool = "true", env [AUTO_MIGRATE];
        /// Events only: earlier texts are always kept.
        audit: bool = "true", env [ENABLE_AUDIT];
    }
    embedding: Embedding {
        /// `local`, `none`, `openai`, `google` (or `gemini`), `openrouter`, `ollama`.
        provider: Option<Provider> = "", env [EMBEDDING_PROVIDER];
        model: Option<String> = "", env [EMBEDDING_MODEL];
        /// 1 to 16,000. Not used by local models.
        dimensions: Option<usize> = "", env [EMBEDDING_DIMENSIONS], check if_set(within(1..=16_000));
        /// 0 to 1. Raise it for a model that scores unrelated texts highly.
        relevance_floor: f32 = "0.23", env [EMBEDDING_RELEVANCE_FLOOR], check within(0.0..=1.0), project Always;
        /// 1,000 to 120,000, for each attempt.
        timeout_ms: u64 = "30000", env [EMBEDDING_TIMEOUT_MS], check clamp(1000..=120_000), project Always;
        /// 0 to 10.
        retry_max: usize = "3", env [EMBEDDING_RETRY_MAX], check clamp(0..=10), project Always;
        /// 0 to 100,000 vectors.
        cache_size: u64 = "2000", env [EMBEDDING_CACHE_SIZE], check clamp(0..=100_000), project Always;
        cache_ttl_seconds: u64 = "3600", env [EMBEDDING_CACHE_TTL_SECONDS], check clamp(1..=1 << 31), project Always;
        /// 1 to 512.
        batch_size: usize = "64", env [EMBEDDING_BATCH_SIZE], check clamp(1..=512), project Always;
        /// 1 to 32 requests to a service.
        concurrency: usize = "4", env [EMBEDDING_CONCURRENCY], check clamp(1..=32), project Always;
    }
    reranker: Reranker {
        /// `auto`, `local` or `none`. `auto` is `local` where embeddings are.
        provider: RerankerChoice = "auto", env [RERANKER];
        /// A cross-encoder, named as a [local model](configuration.md#local-models) is.
        model: String = "cross-encoder/ms-marco-MiniLM-L6-v2", env [RERANKER_MODEL];
    }
    openai: OpenAi {
        /// Optional with another base URL.
        api_key: Option<Secret> = "", env [OPENAI_API_KEY];
        base_url: Url = "https://api.openai.com/v1", env [OPENAI_BASE_URL];
    }
    google: Google {
        api_key: Option<Secret> = "", env [GOOGLE_API_KEY, GEMINI_API_KEY];
        base_url: Url = "https://generativelanguage.googleapis.com/v1beta", env [GOOGLE_BASE_URL, GEMINI_BASE_URL];
    }
    openrouter: OpenRouter {
        api_key: Option<Secret> = "", env [OPENROUTER_API_KEY];
        base_url: Url = "https://openrouter.ai/api/v1", env [OPENROUTER_BASE_URL];
        /// Attribution.
        site_url: Option<String> = "", env [OPENROUTER_SITE_URL];
        /// Attribution.
        app_name: Option<String> = "", env [OPENROUTER_APP_NAME];
    }
    ollama: Ollama {
        base_url: Url = "http://127.0.0.1:11434", env [OLLAMA_BASE_URL];
    }
    anthropic: Anthropic {
        /// For `SMART_MODEL_API=anthropic`.
        api_key: Option<Secret> = "", env [ANTHROPIC_API_KEY];
        base_url: Url = "https://api.anthropic.com", env [ANTHROPIC_BASE_URL];
    }
    smart_model: SmartModel {
        /// `auto` is on only if the smart model's own key or base URL is set.
        enabled: Switch = "auto", env [SMART_MODEL_ENABLED];
        model: String = "gpt-5.6-luna", env [SMART_MODEL];
        /// `responses`, `chat` or `anthropic`.
        api: GenerationApi = "responses", env [SMART_MODEL_API];
        /// Defaults to the provider's key, but only at that provider's base URL.
        api_key: Option<Secret> = "", env [SMART_MODEL_API_KEY];
        /// Defaults to OpenAI's or Anthropic's setting.
        base_url: Option<Url> = "", env [SMART_MODEL_BASE_URL];
        /// 500 to 20,000.
        max_input_characters: usize = "3200", env [SMART_MODEL_MAX_INPUT_CHARACTERS], check clamp(500..=20_000);
        /// 100 to 2,000.
        max_output_tokens: u32 = "320", env [SMART_MODEL_MAX_OUTPUT_TOKENS], check clamp(100..=2000);
        /// 300 to 10,000 characters.
        long_input_threshold: usize = "900", env [SMART_MODEL_LONG_INPUT_THRESHOLD], check clamp(300..=10_000);
        /// Asked from this likeness up.
        ambiguous_lexical_threshold: f32 = "0.62", env [SMART_MODEL_AMBIGUOUS_LEXICAL_THRESHOLD], check clamp(0.0..=1.0);
        /// Not asked from this likeness up.
        duplicate_lexical_threshold: f32 = "0.93", env [SMART_MODEL_DUPLICATE_LEXICAL_THRESHOLD], check clamp(0.0..=1.0);
        /// 0 to 100,000 decisions.
        cache_size: u64 = "2000", env [SMART_MODEL_CACHE_SIZE], check clamp(0..=100_000);
        cache_ttl_seconds: u64 = "604800", env [SMART_MODEL_CACHE_TTL_SECONDS], check clamp(60..=1 << 31);
        /// 1,000 to 120,000.
        timeout_ms: u64 = "15000", env [SMART_MODEL_TIMEOUT_MS], check clamp(1000..=120_000);
        /// For all processes, by UTC day; 0 is unlimited.
        daily_call_budget: u32 = "32", env [SMART_MODEL_DAILY_CALL_BUDGET];
        /// Likewise.
        daily_input_token_budget: u32 = "24000", env [SMART_MODEL_DAILY_INPUT_TOKEN_BUDGET];
    }
    maintenance: Maintenance {
        /// The schedule. Requested jobs run either way.
        enabled: bool = "false", env [MAINTENANCE_ENABLED];
        /// At least 60.
        interval_seconds: u32 = "3600", env [MAINTENANCE_INTERVAL_SECONDS], check clamp(60..=u32::MAX);
        /// 0 to 5,000 atoms a job.
        reembed_limit: usize = "100", env [MAINTENANCE_REEMBED_LIMIT], check clamp(0..=5000);
        /// 0 to 5,000 atoms a job.
        consolidation_limit: usize = "100", env [MAINTENANCE_CONSOLIDATION_LIMIT], check clamp(0..=5000);
        archive_expired: bool = "false", env [MAINTENANCE_ARCHIVE_EXPIRED];
        /// A job that runs longer fails.
        timeout_seconds: u64 = "3600", env [MAINTENANCE_TIMEOUT_SECONDS], check clamp(1..=1 << 24);
        /// How soon a dead process's job is taken over.
        lease_seconds: u64 = "15", env [MAINTENANCE_LEASE_SECONDS], check clamp(2..=3600);
    }
    legacy: Legacy {
        /// For `import-legacy`.
        database_url: Option<Secret> = "", env [LEGACY_DATABASE_URL];
        atoms_table: String = "atoms_db", env [LEGACY_ATOMS_TABLE];
        namespace: String = "legacy", env [LEGACY_NAMESPACE];
        /// 1 to 5,000.
        batch_size: u32 = "500", env [LEGACY_BATCH_SIZE], check clamp(1..=5000);
        dry_run: bool = "false", env [LEGACY_DRY_RUN];
        /// A bad row stops the import before its batch.
        atomic_batch: bool = "true", env [LEGACY_ATOMIC_BATCH];
        resume_after_id: Option<i64> = "", env [LEGACY_RESUME_AFTER_ID];
    }
    workspace: Workspace {
        /// The folders that [the change loop](change-loop.md#over-mcp) may reach.
        roots: Vec<PathBuf> = "", env [FOUNDRY_MCP_WORKSPACE_ROOTS];
        /// Detected unless set.
        specs_dir: Option<PathBuf> = "", env [FOUNDRY_MCP_SPECS_DIR], project Inside;
        /// For audit files.
        research_dir: Option<PathBuf> = "", env [FOUNDRY_MCP_RESEARCH_DIR];
    }
    feature_flags: FeatureFlags {
        /// Also `FOUNDRY_MCP_FEATURE_FLAGS`.
        autonomy_sessions: bool = "false", env [FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_SESSIONS], project UnlessSet;
        /// Likewise.
        autonomy_fidelity_gates: bool = "false", env [FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_FIDELITY_GATES], project UnlessSet;
    }
    autonomy_posture: AutonomyPosture {
        /// The [posture](autonomy.md#postures-and-roles) gives the defaults of those below.
        profile: Option<Profile> = "", env [FOUNDRY_MCP_AUTONOMY_POSTURE], project Only("unattended");
    }
    autonomy_security: AutonomySecurity {
        role: Option<String> = "", env [FOUNDRY_MCP_ROLE], project Only("observer");
        allow_lock_bypass: Option<bool> = "", env [], project Only("false");
        allow_gate_waiver: Option<bool> = "", env [], project Only("false");
        enforce_required_phase_gates: Option<bool> = "", env [], project Only("true");
        /// Seconds.
        gate_evidence_ttl: Seconds = "3600", env [];
    }
    autonomy_session_defaults: AutonomySessionDefaults {
        gate_policy: Option<GatePolicy> = "", env [FOUNDRY_MCP_AUTONOMY_DEFAULT_GATE_POLICY], project Only("strict");
        stop_on_phase_completion: Option<bool> = "", env [FOUNDRY_MCP_AUTONOMY_DEFAULT_STOP_ON_PHASE_COMPLETION], project Only("true");
        auto_retry_fidelity_gate: Option<bool> = "", env [FOUNDRY_MCP_AUTONOMY_DEFAULT_AUTO_RETRY_FIDELITY_GATE], project Only("false");
        max_tasks_per_session: Option<u32> = "", env [], check if_set(within(1..=100_000));
        max_consecutive_errors: Option<u32> = "", env [], check if_set(within(1..=100_000));
        max_fidelity_review_cycles_per_phase: Option<u32> = "", env [], check if_set(within(1..=100_000));
    }
    consultation: Consultation {
        /// [Provider specs](research.md#models), in order.
        priority: Vec<ModelSpec> = "", env [FOUNDRY_MCP_CONSULTATION_PRIORITY];
        /// Seconds, as are all research timeouts and delays.
        default_timeout: Seconds = "300", env [FOUNDRY_MCP_CONSULTATION_TIMEOUT], project Always;
        max_retries: u32 = "2", env [FOUNDRY_MCP_CONSULTATION_MAX_RETRIES], check clamp(0..=10), project Always;
        retry_delay: Seconds = "5", env [], project Always;
        fallback_enabled: bool = "true", env [FOUNDRY_MCP_CONSULTATION_FALLBACK_ENABLED];
        cache_ttl: Seconds = "3600", env [], project Always;
        /// A table by spec, of `timeout` and `max_tokens`.
        overrides: BTreeMap<String, ModelOverride> = "", env [];
        /// A table by name, of `min_models` and `timeout_override`.
        workflows: BTreeMap<String, Workflow> = "", env [];
        /// A table of keys by base URL.
        api_keys: KeysByUrl = "", env [];
    }
    research: Research {
        enabled: bool = "true", env [FOUNDRY_MCP_RESEARCH_ENABLED];
        default_provider: Option<ModelSpec> = "", env [FOUNDRY_MCP_RESEARCH_DEFAULT_PROVIDER];
        /// For clarification and judging; else `consultation.default_timeout`.
        default_timeout: Option<Seconds> = "", env [], project Always;
        /// Unset keeps jobs.
        ttl_hours: Option<f32> = "", env [], check if_set(within(0.0..=1e6));
        folders: Vec<PathBuf> = "", env [FOUNDRY_MCP_RESEARCH_FOLDERS];
        allow_private_hosts: Vec<String> = "", env [];
        send_memory_to_model: bool = "false", env [];
        /// That one process runs at once.
        max_jobs: usize = "128", env [], check clamp(1..=4096);
        /// At once.
        max_cli_processes: usize = "8", env [], check clamp(1..=256);
        lease_seconds: u64 = "10", env [], check clamp(1..=3600);
        /// A table of requests a minute.
        per_provider_rate_limits: BTreeMap<SearchProvider, u32> = "", env [];
        /// `full` or `minimal`.
        audit_verbosity: Verbosity = "full", env [], project Only("minimal");
        deep_research_audit_artifacts: bool = "true", env [];
        /// `general`, `academic` or `technical`: which hosts rank higher, and Tavily's depth.
        deep_research_mode: ResearchMode = "general", env [], project Always;
        /// See [Search](research.md#search).
        deep_research_providers: Vec<SearchProvider> = "", env [FOUNDRY_MCP_RESEARCH_PROVIDERS];
        deep_research_max_iterations: usize = "3", env [], check within(1..=10), project Always;
        deep_research_max_sub_queries: usize = "5", env [], check within(1..=20), project Always;
        deep_research_max_sources: usize = "5", env [], check within(1..=50), project Always;
        /// Topics at once, 1 to 10.
        deep_research_max_concurrent: usize = "8", env [], check within(1..=10), project Always;
        deep_research_follow_links: bool = "true", env [], project Always;
        /// For each job; 0 for no limit.
        deep_research_max_tokens: u32 = "1000000", env [];
        /// Of source text in one prompt.
        deep_research_max_prompt_chars: usize = "60000", env [], check clamp(2000..=2_000_000), project Always;
        deep_research_timeout: Seconds = "600", env [], project Always;
        deep_research_planning_timeout: Seconds = "360", env [], project Always;
        deep_research_analysis_timeout: Seconds = "360", env [], project Always;
        deep_research_synthesis_timeout: Seconds = "600", env [], project Always;
        deep_research_refinement_timeout: Seconds = "360", env [], project Always;
        deep_research_reflection_timeout: Seconds = "60", env [], project Always;
        deep_research_stale_task_seconds: Seconds = "300", env [], project Always;
        /// Else `consultation.max_retries`.
        deep_research_max_retries: Option<u32> = "", env [], check if_set(clamp(0..=10)), project Always;
        /// Else `consultation.retry_delay`.
        deep_research_retry_delay: Option<Seconds> = "", env [], project Always;
        deep_research_allow_clarification: bool = "true", env [], project Always;
        deep_research_enable_reflection: bool = "true", env [], project Always;
        deep_research_enable_topic_agents: bool = "true", env [], project Always;
        deep_research_enable_contradiction_detection: bool = "true", env [], project Always;
        deep_research_topic_max_searches: usize = "3", env [], check clamp(1..=10), project Always;
        deep_research_clarification_provider: Option<ModelSpec> = "", env [];
        deep_research_reflection_provider: Option<ModelSpec> = "", env [];
        deep_research_topic_reflection_provider: Option<ModelSpec> = "", env [];
        deep_research_planning_provider: Option<ModelSpec> = "", env [];
        deep_research_planning_providers: Vec<ModelSpec> = "", env [];
        deep_research_analysis_provider: Option<ModelSpec> = "", env [];
        deep_research_analysis_providers: Vec<ModelSpec> = "", env [];
        deep_research_synthesis_provider: Option<ModelSpec> = "", env [];
        deep_research_synthesis_providers: Vec<ModelSpec> = "", env [];
        deep_research_refinement_provider: Option<ModelSpec> = "", env [];
        deep_research_refinement_providers: Vec<ModelSpec> = "", env [];
        deep_research_digest_provider: Option<ModelSpec> = "", env [];
        deep_research_digest_providers: Vec<ModelSpec> = "", env [];
        /// `off`, `auto` (not short or low-quality sources), `always` or `proactive`.
        deep_research_digest_policy: DigestPolicy = "auto", env [], project Always;
        deep_research_digest_min_chars: usize = "500", env [], project Always;
        /// In an iteration.
        deep_research_digest_max_sources: usize = "50", env [], project Always;
        deep_research_digest_timeout: Seconds = "120", env [], project Always;
        deep_research_digest_max_concurrent: usize = "3", env [], check clamp(1..=64), project Always;
        deep_research_digest_include_evidence: bool = "true", env [], project Always;
        deep_research_digest_evidence_max_chars: usize = "400", env [], check within(1..=500), project Always;
        deep_research_digest_max_evidence_snippets: usize = "5", env [], check within(1..=10), project Always;
        deep_research_digest_fetch_pdfs: bool = "false", env [], project Always;
        deep_research_archive_content: bool = "false", env [], project Always;
        /// 0 keeps them.
        deep_research_archive_retention_days: u32 = "30", env [];
        tavily_api_key: Option<Secret> = "", env [TAVILY_API_KEY];
        tavily_base_url: Url = "https://api.tavily.com", env [TAVILY_BASE_URL];
        /// `basic`, `advanced`, `fast` or `ultra_fast`; else by mode.
        tavily_search_depth: Option<SearchDepth> = "", env [], project Always;
        /// `general` or `news`.
        tavily_topic: TavilyTopic = "general", env [], project Always;
        /// 1 to 365.
        tavily_news_days: Option<u32> = "", env [], check if_set(within(1..=365)), project Always;
        tavily_include_images: bool = "false", env [], project Always;
        /// A two-letter code. One whose name Tavily may not know is left out, with a warning.
        tavily_country: Option<Country> = "", env [], project Always;
        /// 1 to 5; Tavily takes at most 3.
        tavily_chunks_per_source: u32 = "3", env [], check within(1..=5), project Always;
        tavily_auto_parameters: bool = "false", env [], project Always;
        tavily_extract_depth: ExtractDepth = "basic", env [], project Always;
        tavily_extract_include_images: bool = "false", env [], project Always;
        /// For pages that came without their text.
        tavily_extract_in_deep_research: bool = "false", env [], project Always;
        tavily_extract_max_urls: usize = "5", env [], check clamp(0..=100), project Always;
        searxng_base_url: Option<Url> = "", env [SEARXNG_BASE_URL];
        brave_api_key: Option<Secret> = "", env [BRAVE_API_KEY];
        brave_base_url: Url = "https://api.search.brave.com", env [BRAVE_BASE_URL];
        perplexity_api_key: Option<Secret> = "", env [PERPLEXITY_API_KEY];
        perplexity_base_url: Url = "https://api.perplexity.ai", env [PERPLEXITY_BASE_URL];
        perplexity_max_tokens_per_page: u32 = "2048", env [], project Always;
        perplexity_recency_filter: Option<Recency> = "", env [], project Always;
        perplexity_country: Option<Country> = "", env [], project Always;
        semantic_scholar_api_key: Option<Secret> = "", env [SEMANTIC_SCHOLAR_API_KEY];
        semantic_scholar_base_url: Url = "https://api.semanticscholar.org", env [SEMANTIC_SCHOLAR_BASE_URL];
        semantic_scholar_publication_types: Vec<String> = "", env [], project Always;
        arxiv_base_url: Url = "https://export.arxiv.org", env [ARXIV_BASE_URL];
        wikipedia_base_url: Url = "https://en.wikipedia.org", env [WIKIPEDIA_BASE_URL];
    }
    huggingface: HuggingFace {
        /// Where local models come from.
        endpoint: Url = "https://huggingface.co", env [HF_ENDPOINT];
    }
    index: Index {
        /// For all resident namespaces. Larger ones are served from PostgreSQL.
        memory_mb: usize = "1536", env [INDEX_MEMORY_MB], check clamp(0..=1 << 24);
    }
    context: Context {
        /// 0 to 1; 1 orders by score alone.
        diversity_lambda: f32 = "0.78", env [CONTEXT_DIVERSITY_LAMBDA], check within(0.0..=1.0), project Always;
        relation_expansion: bool = "true", env [CONTEXT_RELATION_EXPANSION], project Always;
        /// 0 to 10 for each hit.
        relation_limit: usize = "2", env [CONTEXT_RELATION_LIMIT], check clamp(0..=10), project Always;
        query_decomposition: bool = "true", env [CONTEXT_QUERY_DECOMPOSITION], project Always;
    }
    adaptive: Adaptive {
        /// 0 to 0.2.
        access_weight: f32 = "0.025", env [ADAPTIVE_ACCESS_WEIGHT], check within(0.0..=0.2), project Always;
        /// 0 to 0.2.
        feedback_weight: f32 = "0.035", env [ADAPTIVE_FEEDBACK_WEIGHT], check within(0.0..=0.2), project Always;
    }
    metrics: Metrics {
        enabled: bool = "false", env [METRICS_ENABLED];
        path: String = "/metrics", env [METRICS_PATH], check route;
    }
    logging: Logging {
        /// `debug`, `info`, `warn` or `error`.
        level: LogLevel = "info", env [LOG_LEVEL, FOUNDRY_MCP_LOG_LEVEL], project Always;
        /// `text` or `json`, on standard error.
        format: LogFormat = "text", env [LOG_FORMAT], project Always;
    }
}
