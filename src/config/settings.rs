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
macro_rules! settings {
    ($($section:ident: $Section:ident {$(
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
        transport: Transport = "http", env [MCP_TRANSPORT];
        host: String = "127.0.0.1", env [HOST];
        port: u16 = "8787", env [PORT];
        path: String = "/mcp", env [MCP_PATH], check route;
        tool_profile: ToolProfile = "balanced", env [MCP_TOOL_PROFILE];
        expose_maintenance_tools: bool = "false", env [EXPOSE_MAINTENANCE_TOOLS];
        console: bool = "true", env [CONSOLE_ENABLED];
        trusted_proxies: Vec<IpNet> = "", env [TRUSTED_PROXIES];
        allowed_hosts: Vec<String> = "localhost,127.0.0.1,::1", env [ALLOWED_HOSTS];
        public_base_url: Option<Url> = "", env [PUBLIC_BASE_URL], check if_set(origin);
        max_request_bytes: usize = "1048576", env [MAX_REQUEST_BYTES], check clamp(1024..=1 << 30);
        max_concurrent_requests: usize = "256", env [MAX_CONCURRENT_REQUESTS], check clamp(1..=100_000);
        max_connections: usize = "4096", env [MAX_CONNECTIONS], check clamp(16..=1_000_000);
        rate_limit_per_minute: u32 = "600", env [REQUEST_RATE_LIMIT_PER_MINUTE];
    }
    auth: Auth {
        admin_key: Option<Secret> = "", env [FOUNDATION_ADMIN_KEY, FOUNDATION_API_KEY], check if_set(real_key);
        read_only_key: Option<Secret> = "", env [FOUNDATION_READ_ONLY_KEY], check if_set(real_key);
        api_keys: Vec<Secret> = "", env [FOUNDRY_MCP_API_KEYS], check |keys: Vec<Secret>| keys.into_iter().map(real_key).collect::<Result<Vec<_>, _>>();
        require_auth: bool = "false", env [FOUNDRY_MCP_REQUIRE_AUTH];
        client_key: Option<Secret> = "", env [FOUNDATION_CLIENT_KEY];
        gate_secret: Option<Secret> = "", env [FOUNDRY_MCP_GATE_SECRET];
        admin_namespaces: Namespaces = "*", env [FOUNDATION_ADMIN_NAMESPACES];
        read_only_namespaces: Namespaces = "*", env [FOUNDATION_READ_ONLY_NAMESPACES];
    }
    oauth: OAuth {
        enabled: bool = "false", env [OAUTH_ENABLED];
        login_password: Option<Secret> = "", env [OAUTH_LOGIN_PASSWORD], check if_set(real_key);
        allow_dynamic_registration: bool = "true", env [OAUTH_ALLOW_DYNAMIC_REGISTRATION];
        access_token_ttl_seconds: u32 = "3600", env [OAUTH_ACCESS_TOKEN_TTL_SECONDS], check within(60..=u32::MAX);
        refresh_token_ttl_seconds: u32 = "2592000", env [OAUTH_REFRESH_TOKEN_TTL_SECONDS];
        default_namespaces: Namespaces = "*", env [OAUTH_DEFAULT_NAMESPACES];
        rate_limit_per_minute: u32 = "60", env [OAUTH_RATE_LIMIT_PER_MINUTE];
        private_metadata_origins: Vec<String> = "", env [OAUTH_PRIVATE_METADATA_ORIGINS];
    }
    storage: Storage {
        data_dir: Option<PathBuf> = "", env [FOUNDRY_DATA_DIR];
        cache_dir: Option<PathBuf> = "", env [FOUNDRY_CACHE_DIR];
        postgres_bin_dir: Option<PathBuf> = "", env [FOUNDRY_POSTGRES_BIN_DIR];
    }
    database: Database {
        url: Option<Secret> = "", env [DATABASE_URL];
        pool_size: u32 = "10", env [DATABASE_POOL_SIZE], check clamp(1..=1000);
        auto_migrate: bool = "true", env [AUTO_MIGRATE];
        audit: bool = "true", env [ENABLE_AUDIT];
    }
    embedding: Embedding {
        provider: Option<Provider> = "", env [EMBEDDING_PROVIDER];
        model: Option<String> = "", env [EMBEDDING_MODEL];
        dimensions: Option<usize> = "", env [EMBEDDING_DIMENSIONS], check if_set(within(1..=16_000));
        relevance_floor: f32 = "0.23", env [EMBEDDING_RELEVANCE_FLOOR], check within(0.0..=1.0), project Always;
        timeout_ms: u64 = "30000", env [EMBEDDING_TIMEOUT_MS], check clamp(1000..=120_000), project Always;
        retry_max: usize = "3", env [EMBEDDING_RETRY_MAX], check clamp(0..=10), project Always;
        cache_size: u64 = "2000", env [EMBEDDING_CACHE_SIZE], check clamp(0..=100_000), project Always;
        cache_ttl_seconds: u64 = "3600", env [EMBEDDING_CACHE_TTL_SECONDS], check clamp(1..=1 << 31), project Always;
        batch_size: usize = "64", env [EMBEDDING_BATCH_SIZE], check clamp(1..=512), project Always;
        concurrency: usize = "4", env [EMBEDDING_CONCURRENCY], check clamp(1..=32), project Always;
    }
    openai: OpenAi {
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
        site_url: Option<String> = "", env [OPENROUTER_SITE_URL];
        app_name: Option<String> = "", env [OPENROUTER_APP_NAME];
    }
    ollama: Ollama {
        base_url: Url = "http://127.0.0.1:11434", env [OLLAMA_BASE_URL];
    }
    anthropic: Anthropic {
        api_key: Option<Secret> = "", env [ANTHROPIC_API_KEY];
        base_url: Url = "https://api.anthropic.com", env [ANTHROPIC_BASE_URL];
    }
    smart_model: SmartModel {
        enabled: Switch = "auto", env [SMART_MODEL_ENABLED];
        model: String = "gpt-5.6-luna", env [SMART_MODEL];
        api: GenerationApi = "responses", env [SMART_MODEL_API];
        api_key: Option<Secret> = "", env [SMART_MODEL_API_KEY];
        base_url: Option<Url> = "", env [SMART_MODEL_BASE_URL];
        max_input_characters: usize = "3200", env [SMART_MODEL_MAX_INPUT_CHARACTERS], check clamp(500..=20_000);
        max_output_tokens: u32 = "320", env [SMART_MODEL_MAX_OUTPUT_TOKENS], check clamp(100..=2000);
        long_input_threshold: usize = "900", env [SMART_MODEL_LONG_INPUT_THRESHOLD], check clamp(300..=10_000);
        ambiguous_lexical_threshold: f32 = "0.62", env [SMART_MODEL_AMBIGUOUS_LEXICAL_THRESHOLD], check clamp(0.0..=1.0);
        duplicate_lexical_threshold: f32 = "0.93", env [SMART_MODEL_DUPLICATE_LEXICAL_THRESHOLD], check clamp(0.0..=1.0);
        cache_size: u64 = "2000", env [SMART_MODEL_CACHE_SIZE], check clamp(0..=100_000);
        cache_ttl_seconds: u64 = "604800", env [SMART_MODEL_CACHE_TTL_SECONDS], check clamp(60..=1 << 31);
        timeout_ms: u64 = "15000", env [SMART_MODEL_TIMEOUT_MS], check clamp(1000..=120_000);
        daily_call_budget: u32 = "32", env [SMART_MODEL_DAILY_CALL_BUDGET];
        daily_input_token_budget: u32 = "24000", env [SMART_MODEL_DAILY_INPUT_TOKEN_BUDGET];
    }
    maintenance: Maintenance {
        enabled: bool = "false", env [MAINTENANCE_ENABLED];
        interval_seconds: u32 = "3600", env [MAINTENANCE_INTERVAL_SECONDS], check clamp(60..=u32::MAX);
        reembed_limit: usize = "100", env [MAINTENANCE_REEMBED_LIMIT], check clamp(0..=5000);
        consolidation_limit: usize = "100", env [MAINTENANCE_CONSOLIDATION_LIMIT], check clamp(0..=5000);
        archive_expired: bool = "false", env [MAINTENANCE_ARCHIVE_EXPIRED];
        timeout_seconds: u64 = "3600", env [MAINTENANCE_TIMEOUT_SECONDS], check clamp(1..=1 << 24);
        lease_seconds: u64 = "15", env [MAINTENANCE_LEASE_SECONDS], check clamp(2..=3600);
    }
    legacy: Legacy {
        database_url: Option<Secret> = "", env [LEGACY_DATABASE_URL];
        atoms_table: String = "atoms_db", env [LEGACY_ATOMS_TABLE];
        namespace: String = "legacy", env [LEGACY_NAMESPACE];
        batch_size: u32 = "500", env [LEGACY_BATCH_SIZE], check clamp(1..=5000);
        dry_run: bool = "false", env [LEGACY_DRY_RUN];
        atomic_batch: bool = "true", env [LEGACY_ATOMIC_BATCH];
        resume_after_id: Option<i64> = "", env [LEGACY_RESUME_AFTER_ID];
    }
    workspace: Workspace {
        roots: Vec<PathBuf> = "", env [FOUNDRY_MCP_WORKSPACE_ROOTS];
        specs_dir: Option<PathBuf> = "", env [FOUNDRY_MCP_SPECS_DIR], project Inside;
        research_dir: Option<PathBuf> = "", env [FOUNDRY_MCP_RESEARCH_DIR];
    }
    feature_flags: FeatureFlags {
        autonomy_sessions: bool = "false", env [FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_SESSIONS], project UnlessSet;
        autonomy_fidelity_gates: bool = "false", env [FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_FIDELITY_GATES], project UnlessSet;
    }
    autonomy_posture: AutonomyPosture {
        profile: Option<Profile> = "", env [FOUNDRY_MCP_AUTONOMY_POSTURE], project Only("unattended");
    }
    autonomy_security: AutonomySecurity {
        role: Option<String> = "", env [FOUNDRY_MCP_ROLE], project Only("observer");
        allow_lock_bypass: Option<bool> = "", env [], project Only("false");
        allow_gate_waiver: Option<bool> = "", env [], project Only("false");
        enforce_required_phase_gates: Option<bool> = "", env [], project Only("true");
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
        priority: Vec<ModelSpec> = "", env [FOUNDRY_MCP_CONSULTATION_PRIORITY];
        default_timeout: Seconds = "300", env [FOUNDRY_MCP_CONSULTATION_TIMEOUT], project Always;
        max_retries: u32 = "2", env [FOUNDRY_MCP_CONSULTATION_MAX_RETRIES], check clamp(0..=10), project Always;
        retry_delay: Seconds = "5", env [], project Always;
        fallback_enabled: bool = "true", env [FOUNDRY_MCP_CONSULTATION_FALLBACK_ENABLED];
        cache_ttl: Seconds = "3600", env [], project Always;
        overrides: BTreeMap<String, ModelOverride> = "", env [];
        workflows: BTreeMap<String, Workflow> = "", env [];
        api_keys: KeysByUrl = "", env [];
    }
    research: Research {
        enabled: bool = "true", env [FOUNDRY_MCP_RESEARCH_ENABLED];
        default_provider: Option<ModelSpec> = "", env [FOUNDRY_MCP_RESEARCH_DEFAULT_PROVIDER];
        default_timeout: Option<Seconds> = "", env [], project Always;
        ttl_hours: Option<f32> = "", env [], check if_set(within(0.0..=1e6));
        folders: Vec<PathBuf> = "", env [FOUNDRY_MCP_RESEARCH_FOLDERS];
        allow_private_hosts: Vec<String> = "", env [];
        send_memory_to_model: bool = "false", env [];
        max_jobs: usize = "128", env [], check clamp(1..=4096);
        max_cli_processes: usize = "8", env [], check clamp(1..=256);
        lease_seconds: u64 = "10", env [], check clamp(1..=3600);
        per_provider_rate_limits: BTreeMap<SearchProvider, u32> = "", env [];
        audit_verbosity: Verbosity = "full", env [], project Only("minimal");
        deep_research_audit_artifacts: bool = "true", env [];
        deep_research_mode: ResearchMode = "general", env [], project Always;
        deep_research_providers: Vec<SearchProvider> = "", env [FOUNDRY_MCP_RESEARCH_PROVIDERS];
        deep_research_max_iterations: usize = "3", env [], check within(1..=10), project Always;
        deep_research_max_sub_queries: usize = "5", env [], check within(1..=20), project Always;
        deep_research_max_sources: usize = "5", env [], check within(1..=50), project Always;
        deep_research_max_concurrent: usize = "8", env [], check within(1..=10), project Always;
        deep_research_follow_links: bool = "true", env [], project Always;
        deep_research_max_tokens: u32 = "1000000", env [];
        deep_research_max_prompt_chars: usize = "60000", env [], check clamp(2000..=2_000_000), project Always;
        deep_research_timeout: Seconds = "600", env [], project Always;
        deep_research_planning_timeout: Seconds = "360", env [], project Always;
        deep_research_analysis_timeout: Seconds = "360", env [], project Always;
        deep_research_synthesis_timeout: Seconds = "600", env [], project Always;
        deep_research_refinement_timeout: Seconds = "360", env [], project Always;
        deep_research_reflection_timeout: Seconds = "60", env [], project Always;
        deep_research_stale_task_seconds: Seconds = "300", env [], project Always;
        deep_research_max_retries: Option<u32> = "", env [], check if_set(clamp(0..=10)), project Always;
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
        deep_research_digest_policy: DigestPolicy = "auto", env [], project Always;
        deep_research_digest_min_chars: usize = "500", env [], project Always;
        deep_research_digest_max_sources: usize = "50", env [], project Always;
        deep_research_digest_timeout: Seconds = "120", env [], project Always;
        deep_research_digest_max_concurrent: usize = "3", env [], check clamp(1..=64), project Always;
        deep_research_digest_include_evidence: bool = "true", env [], project Always;
        deep_research_digest_evidence_max_chars: usize = "400", env [], check within(1..=500), project Always;
        deep_research_digest_max_evidence_snippets: usize = "5", env [], check within(1..=10), project Always;
        deep_research_digest_fetch_pdfs: bool = "false", env [], project Always;
        deep_research_archive_content: bool = "false", env [], project Always;
        deep_research_archive_retention_days: u32 = "30", env [];
        tavily_api_key: Option<Secret> = "", env [TAVILY_API_KEY];
        tavily_base_url: Url = "https://api.tavily.com", env [TAVILY_BASE_URL];
        tavily_search_depth: Option<SearchDepth> = "", env [], project Always;
        tavily_topic: TavilyTopic = "general", env [], project Always;
        tavily_news_days: Option<u32> = "", env [], check if_set(within(1..=365)), project Always;
        tavily_include_images: bool = "false", env [], project Always;
        tavily_country: Option<Country> = "", env [], project Always;
        tavily_chunks_per_source: u32 = "3", env [], check within(1..=5), project Always;
        tavily_auto_parameters: bool = "false", env [], project Always;
        tavily_extract_depth: ExtractDepth = "basic", env [], project Always;
        tavily_extract_include_images: bool = "false", env [], project Always;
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
        endpoint: Url = "https://huggingface.co", env [HF_ENDPOINT];
    }
    index: Index {
        memory_mb: usize = "1024", env [INDEX_MEMORY_MB], check clamp(0..=1 << 24);
    }
    context: Context {
        diversity_lambda: f32 = "0.78", env [CONTEXT_DIVERSITY_LAMBDA], check within(0.0..=1.0), project Always;
        relation_expansion: bool = "true", env [CONTEXT_RELATION_EXPANSION], project Always;
        relation_limit: usize = "2", env [CONTEXT_RELATION_LIMIT], check clamp(0..=10), project Always;
        query_decomposition: bool = "true", env [CONTEXT_QUERY_DECOMPOSITION], project Always;
    }
    adaptive: Adaptive {
        access_weight: f32 = "0.025", env [ADAPTIVE_ACCESS_WEIGHT], check within(0.0..=0.2), project Always;
        feedback_weight: f32 = "0.035", env [ADAPTIVE_FEEDBACK_WEIGHT], check within(0.0..=0.2), project Always;
    }
    metrics: Metrics {
        enabled: bool = "false", env [METRICS_ENABLED];
        path: String = "/metrics", env [METRICS_PATH], check route;
    }
    logging: Logging {
        level: LogLevel = "info", env [LOG_LEVEL, FOUNDRY_MCP_LOG_LEVEL], project Always;
        format: LogFormat = "text", env [LOG_FORMAT], project Always;
    }
}
