//! One JSON call to a model service, with the retry rules that they all share.

use std::error::Error as _;
use std::io::ErrorKind;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::config::Secret;
use crate::text::size::prefix;

pub const USER_AGENT: &str = concat!("foundation/", env!("CARGO_PKG_VERSION"));
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The service was not reached, or did not answer in time.
    Network,
    Status(u16),
    /// It answered with something other than the expected JSON.
    Reply,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    message: String,
    transient: bool,
    retry_after: Option<Duration>,
}

pub struct Service {
    name: String,
    client: reqwest::Client,
    key: Option<Secret>,
    timeout: Duration,
    retries: usize,
}

pub struct Access<'a> {
    pub key: Option<&'a Secret>,
    /// `authorization` takes the key as a bearer token, and any other header takes it as it is.
    pub key_header: &'static str,
    pub headers: Vec<(&'static str, String)>,
}

impl<'a> Access<'a> {
    pub fn bearer(key: Option<&'a Secret>) -> Self {
        Self {
            key,
            key_header: "authorization",
            headers: Vec::new(),
        }
    }
}

/// `base` with `path` added to whatever path it has.
pub fn endpoint(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

impl Service {
    pub fn new(
        name: &str,
        access: Access,
        timeout: Duration,
        retries: usize,
    ) -> anyhow::Result<Self> {
        let scheme = if access.key_header == "authorization" {
            "Bearer "
        } else {
            ""
        };
        let key = access
            .key
            .map(|key| (access.key_header, format!("{scheme}{}", key.expose())));
        let mut headers = HeaderMap::new();
        for (header, text) in access.headers.into_iter().chain(key) {
            let mut value = HeaderValue::from_str(&text).map_err(|_| {
                anyhow::anyhow!("{name}: the value for {header} holds a control character")
            })?;
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(header), value);
        }
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .default_headers(headers)
            // A redirect would carry the key and the text to a place that the user did not choose.
            .redirect(reqwest::redirect::Policy::none())
            .timeout(timeout);
        Ok(Self {
            name: name.to_owned(),
            client: client.build()?,
            key: access.key.cloned(),
            timeout,
            retries,
        })
    }

    /// The longest that `post` can take.
    pub fn deadline(&self) -> Duration {
        (self.timeout + LONGEST_WAIT) * (self.retries as u32 + 1)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        url: &Url,
        body: &(impl Serialize + Sync),
    ) -> Result<T, Failure> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.retries)
            .with_jitter();
        (|| self.post_once(url, body))
            .retry(backoff)
            .when(|failure| failure.transient)
            .adjust(|failure, planned| {
                Some(failure.retry_after.unwrap_or(planned?).min(LONGEST_WAIT))
            })
            .await
    }

    async fn post_once<T: DeserializeOwned>(
        &self,
        url: &Url,
        body: &(impl Serialize + Sync),
    ) -> Result<T, Failure> {
        let sent = self.client.post(url.clone()).json(body).send().await;
        let response = sent.map_err(|error| self.unreachable(error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let bytes = response
            .bytes()
            .await
            .map_err(|error| self.unreachable(error))?;
        let error = serde_json::from_slice::<ErrorReply>(&bytes)
            .unwrap_or_default()
            .error;
        if !status.is_success() || !error.is_null() {
            // OpenRouter reports some failures under status 200, with the real one in the body.
            let inner = error["code"]
                .as_u64()
                .and_then(|code| u16::try_from(code).ok());
            let status = if status.is_success() {
                inner.unwrap_or(400)
            } else {
                status.as_u16()
            };
            return Err(self.refused(status, &headers, &error));
        }
        serde_json::from_slice(&bytes).map_err(|error| Failure {
            cause: Cause::Reply,
            message: format!(
                "{} sent an unreadable reply ({:?} error)",
                self.name,
                error.classify()
            ),
            transient: false,
            retry_after: None,
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let causes: Vec<_> =
            std::iter::successors(error.source(), |&cause| cause.source()).collect();
        let said = causes
            .last()
            .map_or_else(|| "no answer".to_owned(), ToString::to_string);
        // Trying again mends neither a name that does not exist nor a bad certificate.
        let unknown_name =
            causes.iter().any(|it| it.to_string() == "dns error") && !said.contains("Temporary");
        let bad_tls = (causes
            .iter()
            .filter_map(|it| it.downcast_ref::<std::io::Error>()))
        .any(|io| io.kind() == ErrorKind::InvalidData);
        Failure {
            cause: Cause::Network,
            message: format!("{} could not be reached: {said}", self.name),
            transient: !unknown_name && !bad_tls && !said.contains("certificate"),
            retry_after: None,
        }
    }

    fn refused(&self, status: u16, headers: &HeaderMap, error: &Value) -> Failure {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let mut said = error["message"]
            .as_str()
            .or(error.as_str())
            .unwrap_or("no details")
            .to_owned();
        if let Some(key) = &self.key {
            said = said.replace(key.expose(), "(hidden)");
        }
        let code = error["code"].as_str().unwrap_or_default();
        let billing = matches!(
            error["type"].as_str(),
            Some("insufficient_quota" | "billing_not_active")
        ) || code == "credit_balance_exhausted"
            || code.ends_with("_spend_limit_exceeded");
        let usual = matches!(status, 408 | 409 | 425 | 429 | 500 | 502..) && !billing;
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        let until = |text: &str| {
            let at = chrono::DateTime::parse_from_rfc2822(text).ok()?;
            (at.to_utc() - chrono::Utc::now()).to_std().ok()
        };
        let details = error["details"].as_array().into_iter().flatten();
        let mut in_body = details.filter_map(|it| it["retryDelay"].as_str()?.strip_suffix('s'));
        Failure {
            cause: Cause::Status(status),
            message: format!("{} answered {status}: {}", self.name, prefix(&said, 200)),
            transient: header("x-should-retry")
                .and_then(|it| it.parse().ok())
                .unwrap_or(usual),
            retry_after: (header("retry-after-ms")
                .and_then(seconds)
                .map(|it| it / 1000))
            .or_else(|| header("retry-after").and_then(|it| seconds(it).or_else(|| until(it))))
            .or_else(|| in_body.find_map(seconds)),
        }
    }
}

/// Each service shapes its error differently, but all call it `error`.
#[derive(Default, Deserialize)]
struct ErrorReply {
    #[serde(default)]
    error: Value,
}
