//! An OAuth 2.1 server for public clients: the code flow with PKCE, refresh and revocation.
//!
//! All state is in PostgreSQL, so a flow can start on one process and end on another. Only hashes
//! of codes and tokens are stored.

mod authorize;
mod clients;
pub mod roster;
mod tokens;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::config::{self, Config, Secret};
pub use authorize::{Authorization, Consent};
pub use clients::Registration;
pub use tokens::{TokenRequest, clean_up};

const READ: &str = "atom:read";
const WRITE: &str = "atom:write";
const OFFLINE: &str = "offline_access";
const RESEARCH: &str = "research";
/// What a client is told to ask for. Research spends money, so the owner adds it on the consent page.
pub const USUAL_SCOPES: [&str; 3] = [READ, WRITE, OFFLINE];
const SCOPES: [&str; 4] = [READ, WRITE, RESEARCH, OFFLINE];

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Metadata(String),
    #[error("{0}")]
    Request(String),
    #[error("{0}")]
    Grant(&'static str),
    #[error("This client is not registered")]
    UnknownClient,
    #[error("Registration is closed")]
    RegistrationClosed,
    #[error("The password is wrong")]
    WrongPassword,
    #[error("Too many wrong passwords; try again in ten minutes")]
    LockedOut,
    #[error("The database is unavailable; retry shortly")]
    Database(#[from] sqlx::Error),
}

/// What is known without the database.
pub struct Authority {
    pub issuer: String,
    /// The MCP endpoint, for which alone tokens are issued.
    resource: String,
    password: Secret,
    settings: config::OAuth,
}

/// The authority with its store.
pub struct Flow<'a> {
    authority: &'a Authority,
    pool: &'a PgPool,
}

impl Authority {
    /// None if OAuth is off.
    pub fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        let settings = config.oauth.clone();
        if !settings.enabled {
            return Ok(None);
        }
        let public = config
            .server
            .public_base_url
            .as_ref()
            .context("OAUTH_ENABLED needs PUBLIC_BASE_URL")?;
        let password = settings
            .login_password
            .clone()
            .context("OAUTH_ENABLED needs OAUTH_LOGIN_PASSWORD")?;
        ensure!(
            settings.refresh_token_ttl_seconds >= settings.access_token_ttl_seconds,
            "OAUTH_REFRESH_TOKEN_TTL_SECONDS must be at least OAUTH_ACCESS_TOKEN_TTL_SECONDS"
        );
        let issuer = public.origin().ascii_serialization();
        Ok(Some(Self {
            resource: format!("{issuer}{}", config.server.path),
            issuer,
            password,
            settings,
        }))
    }

    pub fn with<'a>(&'a self, pool: &'a PgPool) -> Flow<'a> {
        Flow {
            authority: self,
            pool,
        }
    }

    fn is_our_resource(&self, resource: &str) -> bool {
        let canonical = |text: &str| url::Url::parse(text.trim_end_matches('/')).ok();
        canonical(resource) == canonical(&self.resource)
    }

    pub fn resource_metadata_url(&self) -> String {
        let path = self.resource[self.issuer.len()..].trim_end_matches('/');
        format!("{}/.well-known/oauth-protected-resource{path}", self.issuer)
    }

    pub fn resource_metadata(&self) -> Value {
        json!({
            "resource": self.resource,
            "authorization_servers": [self.issuer],
            "scopes_supported": SCOPES,
            "bearer_methods_supported": ["header"],
        })
    }

    pub fn server_metadata(&self) -> Value {
        let at = |path: &str| format!("{}/{path}", self.issuer);
        let mut metadata = json!({
            "issuer": self.issuer,
            "authorization_endpoint": at("authorize"),
            "token_endpoint": at("token"),
            "revocation_endpoint": at("revoke"),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_methods_supported": ["none"],
            "revocation_endpoint_auth_methods_supported": ["none"],
            "code_challenge_methods_supported": ["S256"],
            "scopes_supported": SCOPES,
            "authorization_response_iss_parameter_supported": true,
            "client_id_metadata_document_supported": self.settings.allow_dynamic_registration,
        });
        if self.settings.allow_dynamic_registration {
            metadata["registration_endpoint"] = at("register").into();
        }
        metadata
    }
}

/// The scopes of ours that `asked` names. Clients add others of their own, which mean nothing here.
fn known_scopes(asked: &str) -> Vec<String> {
    let named = SCOPES
        .into_iter()
        .filter(|scope| asked.split_whitespace().any(|it| it == *scope));
    named.map(str::to_owned).collect()
}
