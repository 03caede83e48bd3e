//! Clients: registered by request, or named by the URL of their own metadata document.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Flow, Refusal};
use crate::providers::fetch::Fetcher;
use crate::text::size::prefix;
use crate::{crypto, net};

const LONGEST_URI: usize = 2048;

#[derive(Deserialize)]
pub struct Registration {
    client_id: Option<String>,
    client_name: Option<String>,
    redirect_uris: Vec<String>,
    grant_types: Option<Vec<String>>,
}

#[derive(sqlx::FromRow)]
pub(super) struct Client {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uris: Vec<String>,
    pub grant_types: Vec<String>,
    pub allowed_namespaces: Vec<String>,
    /// Its metadata document has not been read lately.
    is_stale: bool,
}

impl Client {
    /// Native apps listen on whatever port is free, so a loopback port may differ.
    pub fn redirects_to(&self, uri: &str) -> bool {
        let portless = |uri: &str| {
            let mut url = redirect_url(uri).filter(|url| url.scheme() == "http")?;
            url.set_port(None).ok().map(|()| url)
        };
        let wanted = portless(uri);
        self.redirect_uris
            .iter()
            .any(|known| known == uri || (wanted.is_some() && portless(known) == wanted))
    }
}

fn redirect_url(uri: &str) -> Option<Url> {
    let url = Url::parse(uri)
        .ok()
        .filter(|_| uri.len() <= LONGEST_URI && !uri.contains(char::is_control))?;
    let is_plain =
        url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
    (is_plain && net::is_secure(&url)).then_some(url)
}

impl Flow<'_> {
    pub async fn register(&self, registration: Registration) -> Result<Value, Refusal> {
        if !self.authority.settings.allow_dynamic_registration {
            return Err(Refusal::RegistrationClosed);
        }
        let client = self
            .store(
                &format!("foundation-{}", crypto::random_token(18)),
                registration,
                false,
            )
            .await?;
        Ok(json!({
            "client_id": client.client_id,
            "client_id_issued_at": chrono::Utc::now().timestamp(),
            "client_name": client.client_name,
            "redirect_uris": client.redirect_uris,
            "grant_types": client.grant_types,
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }))
    }

    async fn store(&self, id: &str, given: Registration, fetched: bool) -> Result<Client, Refusal> {
        let uris = &given.redirect_uris;
        if !(1..=10).contains(&uris.len()) || uris.iter().any(|uri| redirect_url(uri).is_none()) {
            let rule = "redirect_uris must hold 1 to 10 HTTPS or loopback URLs, without user names or fragments";
            return Err(Refusal::Metadata(rule.to_owned()));
        }
        let name = given
            .client_name
            .unwrap_or_default()
            .replace(char::is_control, " ");
        let name = Some(prefix(name.trim(), 200))
            .filter(|name| !name.is_empty())
            .unwrap_or("MCP client");
        let refreshes = given
            .grant_types
            .is_none_or(|types| types.iter().any(|it| it == "refresh_token"));
        // A document that is read again keeps the namespaces that the operator gave its client.
        let stored = sqlx::query_as(
            "INSERT INTO oauth_clients (client_id, client_name, redirect_uris, grant_types, allowed_namespaces, fetched_at)
             VALUES ($1, $2, $3, $4, $5, CASE WHEN $6 THEN now() END)
             ON CONFLICT (client_id) DO UPDATE SET client_name = $2, redirect_uris = $3, grant_types = $4, fetched_at = now()
             RETURNING client_id, client_name, redirect_uris, grant_types, allowed_namespaces, false AS is_stale",
        )
        .bind(id)
        .bind(name)
        .bind(uris)
        .bind(&["authorization_code", "refresh_token"][..1 + usize::from(refreshes)])
        .bind(self.authority.settings.default_namespaces.patterns())
        .bind(fetched);
        Ok(stored.fetch_one(self.pool).await?)
    }

    /// The client, from its metadata document if that is what its id names.
    pub(super) async fn client(&self, id: &str) -> Result<Client, Refusal> {
        let document = redirect_url(id).filter(|url| url.path() != "/" && url.as_str() == id);
        let known = find(&mut *self.pool.acquire().await?, id).await?;
        match (known, document) {
            (Some(client), _) if !client.is_stale => Ok(client),
            (known, Some(url))
                if known.is_some() || self.authority.settings.allow_dynamic_registration =>
            {
                self.read_document(&url).await
            }
            _ => Err(Refusal::UnknownClient),
        }
    }

    async fn read_document(&self, url: &Url) -> Result<Client, Refusal> {
        let origin = url.origin().ascii_serialization();
        let trusted = self
            .authority
            .settings
            .private_metadata_origins
            .iter()
            .any(|it| it.trim_end_matches('/') == origin);
        let unusable = |reason: String| {
            Refusal::Request(format!(
                "The client's metadata document cannot be used: {reason}"
            ))
        };
        if !trusted && url.scheme() != "https" {
            return Err(unusable("it is not an HTTPS address".to_owned()));
        }
        let allowed = url
            .host_str()
            .filter(|_| trusted)
            .map(str::to_owned)
            .into_iter()
            .collect();
        let fetched = async {
            Fetcher::new(allowed, 0)?
                .get(url, 64 << 10, Duration::from_secs(5))
                .await
        };
        let body = fetched
            .await
            .map_err(|error| unusable(error.to_string()))?
            .bytes;
        let given = serde_json::from_slice::<Registration>(&body).ok();
        let given = given
            .filter(|it| it.client_id.as_deref() == Some(url.as_str()) && it.client_name.is_some());
        let given = given.ok_or_else(|| {
            unusable(
                "it must be JSON with this client_id, a client_name and redirect_uris".to_owned(),
            )
        })?;
        self.store(url.as_str(), given, true).await
    }
}

/// Inside a transaction this locks the client, which orders everything done to its tokens.
pub(super) async fn find(
    connection: &mut sqlx::PgConnection,
    id: &str,
) -> sqlx::Result<Option<Client>> {
    let client = sqlx::query_as(
        "SELECT client_id, client_name, redirect_uris, grant_types, allowed_namespaces,
             coalesce(fetched_at < now() - interval '10 minutes', false) AS is_stale
         FROM oauth_clients WHERE client_id = $1 FOR NO KEY UPDATE",
    );
    client
        .bind(id.replace('\0', " "))
        .fetch_optional(connection)
        .await
}
