//! Every setting: its TOML key, type, default, variables and check.

use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use super::layers::{Layers, Spec};
use super::values::*;
use crate::auth::Namespaces;

/// `key: Type = "default", env [VARIABLES], check f, project true;`
///
/// A project's file arrives with a cloned repository, so it may set only keys marked `project`.
macro_rules! settings {
    ($($section:ident: $Section:ident {$(
        $key:ident: $type:ty = $default:literal, env [$($variable:ident),+]
            $(, check $check:expr)? $(, project $project:literal)?;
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
            variables: &[$(stringify!($variable)),+],
            project: false $(|| $project)?,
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
        trusted_proxies: Vec<IpNet> = "", env [TRUSTED_PROXIES];
        allowed_hosts: Vec<String> = "localhost,127.0.0.1,::1", env [ALLOWED_HOSTS];
        public_base_url: Option<Url> = "", env [PUBLIC_BASE_URL], check if_set(origin);
        max_request_bytes: usize = "1048576", env [MAX_REQUEST_BYTES], check clamp(1024..=1 << 30);
        rate_limit_per_minute: u32 = "600", env [REQUEST_RATE_LIMIT_PER_MINUTE];
    }
    auth: Auth {
        admin_key: Option<Secret> = "", env [FOUNDATION_ADMIN_KEY, FOUNDATION_API_KEY], check if_set(real_key);
        read_only_key: Option<Secret> = "", env [FOUNDATION_READ_ONLY_KEY], check if_set(real_key);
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
        relevance_floor: f32 = "0.23", env [EMBEDDING_RELEVANCE_FLOOR], check within(0.0..=1.0), project true;
        timeout_ms: u64 = "30000", env [EMBEDDING_TIMEOUT_MS], check clamp(1000..=120_000), project true;
        retry_max: usize = "3", env [EMBEDDING_RETRY_MAX], check clamp(0..=10), project true;
        cache_size: u64 = "2000", env [EMBEDDING_CACHE_SIZE], check clamp(0..=100_000), project true;
        cache_ttl_seconds: u64 = "3600", env [EMBEDDING_CACHE_TTL_SECONDS], check clamp(1..=1 << 31), project true;
        batch_size: usize = "64", env [EMBEDDING_BATCH_SIZE], check clamp(1..=512), project true;
        concurrency: usize = "4", env [EMBEDDING_CONCURRENCY], check clamp(1..=32), project true;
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
    huggingface: HuggingFace {
        endpoint: Url = "https://huggingface.co", env [HF_ENDPOINT];
    }
    index: Index {
        memory_mb: usize = "1024", env [INDEX_MEMORY_MB], check clamp(0..=1 << 24);
    }
    context: Context {
        diversity_lambda: f32 = "0.78", env [CONTEXT_DIVERSITY_LAMBDA], check within(0.0..=1.0), project true;
        relation_expansion: bool = "true", env [CONTEXT_RELATION_EXPANSION], project true;
        relation_limit: usize = "2", env [CONTEXT_RELATION_LIMIT], check clamp(0..=10), project true;
        query_decomposition: bool = "true", env [CONTEXT_QUERY_DECOMPOSITION], project true;
    }
    adaptive: Adaptive {
        access_weight: f32 = "0.025", env [ADAPTIVE_ACCESS_WEIGHT], check within(0.0..=0.2), project true;
        feedback_weight: f32 = "0.035", env [ADAPTIVE_FEEDBACK_WEIGHT], check within(0.0..=0.2), project true;
    }
    logging: Logging {
        level: LogLevel = "info", env [LOG_LEVEL, FOUNDRY_MCP_LOG_LEVEL], project true;
        format: LogFormat = "text", env [LOG_FORMAT], project true;
    }
}
