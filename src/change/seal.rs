//! The server secret, and the signatures that it puts on evidence.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use ring::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::canonical;
use crate::config::Config;
use crate::{crypto, files};

const SECRET_BYTES: usize = 32;

pub struct Seal(hmac::Key);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    Altered,
    /// As after a rotation, or on another machine.
    OtherSecret,
}

fn secret_file(config: &Config) -> anyhow::Result<PathBuf> {
    Ok(config.storage.data_dir()?.join(".server_secret"))
}

impl Seal {
    /// Read for each operation, so that a rotation reaches servers that are running.
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        if let Some(secret) = &config.auth.gate_secret {
            return Ok(Self(hmac::Key::new(
                hmac::HMAC_SHA256,
                secret.expose().as_bytes(),
            )));
        }
        let file = secret_file(config)?;
        files::create_private(&file, &crypto::random_bytes(SECRET_BYTES))?;
        let secret =
            std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(
            secret.len() >= SECRET_BYTES,
            "{} is too short; delete it to get a new secret",
            file.display()
        );
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &secret)))
    }

    /// Replaces the secret, which voids every receipt and gate verdict that is still to be used.
    pub fn rotate(config: &Config) -> anyhow::Result<PathBuf> {
        ensure!(
            config.auth.gate_secret.is_none(),
            "FOUNDRY_MCP_GATE_SECRET is set, and overrides the secret's file; unset it first"
        );
        let file = secret_file(config)?;
        files::remove(&file)?;
        Self::load(config).map(|_| file)
    }

    pub(super) fn mac(&self, value: &impl Serialize) -> String {
        hex::encode(hmac::sign(&self.0, canonical(value).as_bytes()))
    }

    fn key_id(&self) -> String {
        self.mac(&"key id")[..12].to_owned()
    }

    /// `evidence` must serialise to an object.
    pub(super) fn sign(&self, evidence: &impl Serialize) -> Value {
        let mut signed = json!(evidence);
        signed["keyId"] = self.key_id().into();
        signed["signature"] = self.mac(&signed).into();
        signed
    }

    pub(super) fn open<T: DeserializeOwned>(&self, mut signed: Value) -> Result<T, Broken> {
        let signature = signed.as_object_mut().and_then(|it| it.remove("signature"));
        let signature = signature
            .and_then(|it| hex::decode(it.as_str()?).ok())
            .ok_or(Broken::Altered)?;
        if signed["keyId"] != self.key_id() {
            return Err(Broken::OtherSecret);
        }
        hmac::verify(&self.0, canonical(&signed).as_bytes(), &signature)
            .map_err(|_| Broken::Altered)?;
        serde_json::from_value(signed).map_err(|_| Broken::Altered)
    }
}
