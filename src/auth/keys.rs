//! The admin key and the read-only key.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;

use super::Grants;
use crate::config::{Config, Secret};
use crate::{crypto, files};

pub struct Key {
    digest: [u8; 32],
    pub grants: Grants,
}

impl Key {
    /// Shows that `token` was issued for this key, to whoever has both.
    pub(super) fn proof(&self, token: &str) -> [u8; 32] {
        crypto::sha256([&self.digest, token.as_bytes()].concat())
    }
}

pub struct Keys {
    known: Vec<Key>,
    /// Where the admin key is kept, if Foundation made it.
    pub admin_file: Option<PathBuf>,
}

pub fn key_file(config: &Config) -> anyhow::Result<PathBuf> {
    Ok(config.storage.data_dir()?.join("admin.key"))
}

impl Keys {
    /// With no admin key configured, reads the one in the data directory or makes it.
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        let auth = &config.auth;
        let (mut admin_key, mut admin_file) = (auth.admin_key.clone(), None);
        if !auth.has_admin_key() {
            let stored = key_file(config).and_then(|file| Ok((read_or_make(&file)?, file)));
            match stored {
                Ok((key, file)) => (admin_key, admin_file) = (Some(key), Some(file)),
                // A server that was given only other credentials needs no writable disk.
                Err(error) if auth.read_only_key.is_some() || config.oauth.enabled => {
                    tracing::warn!(error = format!("{error:#}"), "there is no admin key");
                }
                Err(error) => {
                    return Err(
                        error.context("set FOUNDATION_ADMIN_KEY, or let Foundation make a key")
                    );
                }
            }
        }
        ensure!(
            auth.read_only_key.as_ref().is_none_or(|reader| admin_key
                .iter()
                .chain(&auth.api_keys)
                .all(|it| it != reader)),
            "FOUNDATION_READ_ONLY_KEY must differ from the admin key"
        );
        let keys = [
            (admin_key.as_ref(), true, &auth.admin_namespaces),
            (
                auth.read_only_key.as_ref(),
                false,
                &auth.read_only_namespaces,
            ),
        ];
        let further = auth
            .api_keys
            .iter()
            .map(|key| (Some(key), true, &auth.admin_namespaces));
        let known = keys
            .into_iter()
            .chain(further)
            .filter_map(|(key, may_write, namespaces)| {
                let namespaces = namespaces.clone();
                Some(Key {
                    digest: crypto::sha256(key?.expose()),
                    grants: Grants {
                        may_write,
                        may_research: may_write,
                        may_change: may_write && namespaces.is_all(),
                        namespaces,
                        client: None,
                    },
                })
            });
        Ok(Self {
            known: known.collect(),
            admin_file,
        })
    }

    pub fn find(&self, secret: &str) -> Option<&Key> {
        let digest = crypto::sha256(secret);
        self.known.iter().find(|it| it.digest.ct_eq(&digest).into())
    }

    pub fn grants_of(&self, secret: &str) -> Option<&Grants> {
        self.find(secret).map(|key| &key.grants)
    }

    /// The admin key, or the read-only one.
    pub fn first(&self, may_write: bool) -> Option<&Key> {
        self.known
            .iter()
            .find(|it| it.grants.may_write == may_write)
    }

    pub(super) fn proven_by(&self, token: &str, proof: [u8; 32]) -> Option<&Key> {
        self.known.iter().find(|it| it.proof(token) == proof)
    }
}

/// Refuses `--no-auth` where the settings ask for credentials.
pub fn check_keyless(config: &Config) -> anyhow::Result<()> {
    ensure!(
        !config.auth.require_auth && config.auth.api_keys.is_empty(),
        "--no-auth cannot be combined with FOUNDRY_MCP_REQUIRE_AUTH or FOUNDRY_MCP_API_KEYS"
    );
    ensure!(
        !config.oauth.enabled,
        "--no-auth cannot be combined with OAUTH_ENABLED"
    );
    Ok(())
}

/// What a stdio client may do: everything, unless the operator requires a key there too.
pub fn stdio_grants(config: &Config) -> anyhow::Result<Grants> {
    if !config.auth.require_auth {
        return Ok(Grants::owner());
    }
    let key = config.auth.client_key.as_ref().context(
        "FOUNDRY_MCP_REQUIRE_AUTH is on, so the client must give its key as FOUNDATION_CLIENT_KEY",
    )?;
    Keys::load(config)?
        .grants_of(key.expose())
        .cloned()
        .context("FOUNDATION_CLIENT_KEY is not a key of this server")
}

fn read_or_make(file: &Path) -> anyhow::Result<Secret> {
    files::create_private(file, format!("{}\n", crypto::random_token(32)).as_bytes())?;
    let text = std::fs::read_to_string(file);
    let key = text.with_context(|| format!("cannot read {}", file.display()))?;
    let key = crate::text::normalize::trim(&key);
    ensure!(
        !key.is_empty(),
        "{} is empty: delete it to get a new key",
        file.display()
    );
    Ok(Secret::new(key.to_owned()))
}
