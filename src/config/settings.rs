//! Every setting: its TOML key, type, default, variables and check.

use std::path::PathBuf;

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
        allowed_hosts: Vec<String> = "localhost,127.0.0.1,::1", env [ALLOWED_HOSTS];
        public_base_url: Option<Url> = "", env [PUBLIC_BASE_URL];
        max_request_bytes: usize = "1048576", env [MAX_REQUEST_BYTES], check clamp(1024..=1 << 30);
        rate_limit_per_minute: u32 = "600", env [REQUEST_RATE_LIMIT_PER_MINUTE];
    }
    auth: Auth {
        admin_key: Option<Secret> = "", env [FOUNDATION_ADMIN_KEY, FOUNDATION_API_KEY], check if_set(real_key);
        read_only_key: Option<Secret> = "", env [FOUNDATION_READ_ONLY_KEY], check if_set(real_key);
        admin_namespaces: Namespaces = "*", env [FOUNDATION_ADMIN_NAMESPACES];
        read_only_namespaces: Namespaces = "*", env [FOUNDATION_READ_ONLY_NAMESPACES];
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
