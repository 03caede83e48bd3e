//! Results that a CI system signed with Ed25519.

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::Value;

use super::{Artifact, Verdict};
use crate::change::canonical;
use crate::change::plan::documents::Issuer;
use crate::change::policy::words;
use crate::count::Count;

/// What comes before the 32 bytes of every Ed25519 key in its DER form (RFC 8410).
const KEY_PREFIX: [u8; 12] = [
    0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00,
];

words! {
    RunStatus { Pass, Fail, Error, Pending }
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "version")]
    _version: Count<1, 1, 1>,
    payload: Value,
    signature: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    #[serde(rename = "version")]
    _version: Count<1, 1, 1>,
    issuer: String,
    pub change_id: String,
    pub provider: String,
    pub workspace_hash: String,
    pub commit: Option<String>,
    pub run_url: String,
    status: RunStatus,
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
}

pub fn public_key(issuer: &Issuer) -> anyhow::Result<Vec<u8>> {
    let der = pem::parse(&*issuer.public_key)?.into_contents();
    Ok(der
        .strip_prefix(&KEY_PREFIX)
        .filter(|it| it.len() == 32)
        .context("the key is not Ed25519")?
        .to_vec())
}

/// The payload of an envelope that `issuer` signed.
pub fn open(issuer: &Issuer, envelope: &Value) -> anyhow::Result<Payload> {
    let envelope: Envelope =
        serde_path_to_error::deserialize(envelope).context("this is not a CI envelope")?;
    let signature = BASE64_STANDARD
        .decode(envelope.signature.trim())
        .context("the signature is not base64")?;
    let key = UnparsedPublicKey::new(&ED25519, public_key(issuer)?);
    key.verify(canonical(&envelope.payload).as_bytes(), &signature)
        .map_err(|_| {
            anyhow!("the signature does not fit the payload and the provider's public key")
        })?;
    let payload: Payload =
        serde_path_to_error::deserialize(&envelope.payload).context("the payload is not valid")?;
    let is_digest = |it: &Artifact| it.sha256.len() == 64 && hex::decode(&it.sha256).is_ok();
    ensure!(
        payload.issuer == *issuer.issuer,
        "the issuer is {:?}, and not {:?}",
        payload.issuer,
        &*issuer.issuer
    );
    ensure!(
        url::Url::parse(&payload.run_url).is_ok_and(|it| ["http", "https"].contains(&it.scheme())),
        "runUrl is not an http or https URL"
    );
    ensure!(
        payload.artifacts.iter().all(is_digest),
        "an artifact's sha256 is not 64 hexadecimal digits"
    );
    ensure!(
        payload.status != RunStatus::Pass || !payload.artifacts.is_empty(),
        "a pass needs at least one artifact"
    );
    Ok(payload)
}

impl Payload {
    pub fn verdict(&self) -> Verdict {
        match self.status {
            RunStatus::Pass => Verdict::Pass,
            RunStatus::Fail => Verdict::Fail,
            RunStatus::Error => Verdict::Error,
            RunStatus::Pending => Verdict::Inconclusive,
        }
    }
}
