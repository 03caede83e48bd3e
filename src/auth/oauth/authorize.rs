//! Asking the owner: what a client wants, the password, and the code that an approval gives.

use std::net::IpAddr;

use serde::Deserialize;
use subtle::ConstantTimeEq;
use url::Url;

use super::{Flow, OFFLINE, READ, RESEARCH, Refusal, WRITE, clients, known_scopes};
use crate::{crypto, db};

/// Wrong passwords in ten minutes. Behind a proxy many people share an address, so one client's
/// failures stop only that client until there are many more.
const MOST_FAILURES_FOR_CLIENT: i64 = 10;
const MOST_FAILURES_FOR_ADDRESS: i64 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Authorization {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    code_challenge: String,
    code_challenge_method: String,
    resource: String,
    scope: String,
    state: String,
}

/// A valid request, as the owner must see it before deciding.
pub struct Consent {
    request: Authorization,
    redirect: Url,
    scopes: Vec<String>,
    pub client_name: String,
    pub namespaces: Vec<String>,
}

impl Consent {
    pub fn redirect_host(&self) -> &str {
        self.redirect.host_str().unwrap_or_default()
    }

    pub fn client_id(&self) -> &str {
        &self.request.client_id
    }

    pub fn may_write(&self) -> bool {
        self.scopes.iter().any(|scope| scope == WRITE)
    }

    pub fn may_research(&self) -> bool {
        self.scopes.iter().any(|scope| scope == RESEARCH)
    }

    /// The owner's choice, where the client did not ask.
    pub fn add_research(&mut self) {
        self.scopes
            .extend((!self.may_research()).then(|| RESEARCH.to_owned()));
    }

    pub fn stays_connected(&self) -> bool {
        self.scopes.iter().any(|scope| scope == OFFLINE)
    }

    /// The request again, for the form to send back.
    pub fn fields(&self) -> [(&'static str, &str); 8] {
        let it = &self.request;
        [
            ("response_type", &it.response_type),
            ("client_id", &it.client_id),
            ("redirect_uri", &it.redirect_uri),
            ("code_challenge", &it.code_challenge),
            ("code_challenge_method", &it.code_challenge_method),
            ("resource", &it.resource),
            ("scope", &it.scope),
            ("state", &it.state),
        ]
    }
}

impl Flow<'_> {
    pub async fn consent(&self, request: Authorization) -> Result<Consent, Refusal> {
        let refuse = |reason: &str| Refusal::Request(reason.to_owned());
        let is_digest = |text: &str| {
            text.len() == 43
                && text
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || it == b'-' || it == b'_')
        };
        if request.response_type != "code" {
            return Err(refuse("response_type must be code"));
        }
        if request.code_challenge_method != "S256" || !is_digest(&request.code_challenge) {
            return Err(refuse(
                "A code_challenge with code_challenge_method S256 is required",
            ));
        }
        if !self.authority.is_our_resource(&request.resource) {
            return Err(refuse(&format!(
                "resource must be {}",
                self.authority.resource
            )));
        }
        let client = self.client(&request.client_id).await?;
        let redirect = Url::parse(&request.redirect_uri)
            .ok()
            .filter(|_| client.redirects_to(&request.redirect_uri));
        let mut scopes = known_scopes(&request.scope);
        if scopes.iter().all(|scope| scope == OFFLINE) {
            scopes = vec![READ.to_owned(), OFFLINE.to_owned()];
        }
        Ok(Consent {
            redirect: redirect
                .ok_or_else(|| refuse("redirect_uri is not one that this client registered"))?,
            client_name: client.client_name,
            namespaces: client.allowed_namespaces,
            request,
            scopes,
        })
    }

    /// Where to send the browser.
    pub fn deny(&self, consent: &Consent) -> Url {
        self.answer(consent, "error", "access_denied")
    }

    pub async fn approve(
        &self,
        consent: &Consent,
        password: &str,
        peer: IpAddr,
    ) -> Result<Url, Refusal> {
        self.check_password(consent.client_id(), password, peer)
            .await?;
        let (code, request) = (crypto::random_token(32), &consent.request);
        let mut transaction = db::begin(self.pool).await?;
        let client = clients::find(&mut transaction, &request.client_id)
            .await?
            .ok_or(Refusal::UnknownClient)?;
        sqlx::query(
            "INSERT INTO oauth_authorization_codes
                 (code_hash, client_id, redirect_uri, code_challenge, scopes, resource, allowed_namespaces, family, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, gen_random_uuid(), now() + interval '5 minutes')",
        )
        .bind(crypto::sha256_hex(&code))
        .bind(&request.client_id)
        .bind(&request.redirect_uri)
        .bind(&request.code_challenge)
        .bind(&consent.scopes)
        .bind(&self.authority.resource)
        .bind(client.allowed_namespaces)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(self.answer(consent, "code", &code))
    }

    fn answer(&self, consent: &Consent, name: &str, value: &str) -> Url {
        let mut url = consent.redirect.clone();
        let state = Some(("state", &consent.request.state)).filter(|(_, state)| !state.is_empty());
        url.query_pairs_mut()
            .append_pair(name, value)
            .extend_pairs(state)
            .append_pair("iss", &self.authority.issuer);
        url
    }

    async fn check_password(
        &self,
        client_id: &str,
        password: &str,
        peer: IpAddr,
    ) -> Result<(), Refusal> {
        let mut transaction = db::begin(self.pool).await?;
        // One attempt at a time for each address, so that a burst cannot outrun the count.
        let lock =
            sqlx::query("SELECT pg_advisory_xact_lock(hashtext('foundation-login'), hashtext($1))");
        lock.bind(peer.to_string())
            .execute(&mut *transaction)
            .await?;
        let (by_address, by_client): (i64, i64) = sqlx::query_as(
            "WITH expired AS (DELETE FROM oauth_login_failures WHERE peer = $1 AND created_at <= now() - interval '10 minutes')
             SELECT count(*), count(*) FILTER (WHERE client_id = $2) FROM oauth_login_failures
             WHERE peer = $1 AND created_at > now() - interval '10 minutes'",
        )
        .bind(peer.to_string())
        .bind(client_id)
        .fetch_one(&mut *transaction)
        .await?;
        if by_address >= MOST_FAILURES_FOR_ADDRESS || by_client >= MOST_FAILURES_FOR_CLIENT {
            return Err(Refusal::LockedOut);
        }
        if crypto::sha256(password)
            .ct_eq(&crypto::sha256(self.authority.password.expose()))
            .into()
        {
            return Ok(());
        }
        let note =
            sqlx::query("INSERT INTO oauth_login_failures (peer, client_id) VALUES ($1, $2)");
        note.bind(peer.to_string())
            .bind(client_id)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Err(Refusal::WrongPassword)
    }
}
