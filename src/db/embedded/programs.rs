//! Installs PostgreSQL and pgvector from the pinned conda-forge packages.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::sys::stat::{Mode, umask};
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::package::DistArchiveIdentifier;
use rattler_conda_types::{
    Channel, ChannelConfig, PackageRecord, RepoDataRecord, Subdir, VersionWithSource,
};

use super::account::{SYSTEM_HOME, is_root};
use crate::config::Storage;
use crate::{crypto, files, progress};

/// Lines of `PLATFORM SUBDIR FILE SHA256`, written by `scripts/pin-postgres`.
const PACKAGES: &str = include_str!("packages.txt");

/// The folder that holds `postgres`, `initdb` and `pg_dump`. Installs them on first use.
pub async fn bin_dir(storage: &Storage) -> anyhow::Result<PathBuf> {
    if let Some(chosen) = &storage.postgres_bin_dir {
        ensure!(
            chosen.join("postgres").exists(),
            "FOUNDRY_POSTGRES_BIN_DIR: {} holds no postgres program",
            chosen.display()
        );
        return Ok(chosen.clone());
    }
    let platform = Subdir::current()
        .map(|it| it.to_string())
        .unwrap_or_default();
    let lines: Vec<&str> = (PACKAGES.lines())
        .filter_map(|line| line.strip_prefix(&platform)?.strip_prefix(' '))
        .collect();
    ensure!(
        !lines.is_empty(),
        "this build has no PostgreSQL packages for {platform}. Install PostgreSQL and pgvector, \
         then set FOUNDRY_POSTGRES_BIN_DIR to the folder that holds initdb, or set DATABASE_URL"
    );
    let home = if is_root() {
        SYSTEM_HOME.into()
    } else {
        storage.cache_dir()?
    };
    let prefix = home.join(format!(
        "postgres-{}",
        &crypto::sha256_hex(lines.concat())[..12]
    ));
    let finished = prefix.join("installed");
    if !finished.exists() {
        files::create_private_dir(&home)?;
        let _alone = files::lock(&home.join("install.lock")).await?;
        if !finished.exists() {
            install(&lines, &prefix, &storage.cache_dir()?).await.context(
                "cannot install PostgreSQL from conda-forge; check the network, or set DATABASE_URL",
            )?;
            // The mark must not reach the disk before the programs do.
            tokio::task::spawn_blocking(nix::unistd::sync).await?;
            std::fs::write(&finished, "")?;
        }
    }
    Ok(prefix.join("bin"))
}

async fn install(lines: &[&str], prefix: &Path, cache_dir: &Path) -> anyhow::Result<()> {
    if prefix.exists() {
        std::fs::remove_dir_all(prefix)?;
    }
    files::create_private_dir(cache_dir)?;
    let channel_config = ChannelConfig::default_with_root_dir(prefix.to_owned());
    let channel = Channel::from_name("conda-forge", &channel_config);
    let records: Vec<_> = lines
        .iter()
        .map(|line| record(line, &channel))
        .collect::<Result<_, _>>()?;
    let _shown = progress::spinner("Installing PostgreSQL and pgvector (about 40 MB, once)");
    // Another user may have to run these programs, whatever the installer's own mask is.
    let mask = umask(Mode::from_bits_truncate(0o022));
    let installer =
        Installer::new().with_package_cache(PackageCache::new(cache_dir.join("packages")));
    let installed = installer.install(prefix, records).await;
    umask(mask);
    Ok(installed.map(drop)?)
}

fn record(line: &str, channel: &Channel) -> anyhow::Result<RepoDataRecord> {
    let [subdir, file, sha256] = line.split(' ').collect::<Vec<_>>()[..] else {
        bail!("malformed package line: {line}");
    };
    let identifier =
        DistArchiveIdentifier::try_from_filename(file).context("not a package file")?;
    let named = &identifier.identifier;
    let version: VersionWithSource = named.version.parse()?;
    let mut package_record =
        PackageRecord::new(named.name.parse()?, version, named.build_string.parse()?);
    package_record.sha256 = Some(<[u8; 32] as hex::FromHex>::from_hex(sha256)?.into());
    package_record.subdir = subdir.to_owned();
    Ok(RepoDataRecord {
        package_record,
        url: channel.platform_url(subdir.parse()?).join(file)?,
        identifier,
        channel: None,
    })
}

pub async fn major_version(program: &Path) -> anyhow::Result<u32> {
    let output = tokio::process::Command::new(program)
        .arg("--version")
        .output()
        .await;
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let said = String::from_utf8_lossy(&output.stdout);
    let major = said
        .split(|it: char| !it.is_ascii_digit())
        .find_map(|it| it.parse().ok());
    major.with_context(|| {
        let complaint = String::from_utf8_lossy(&output.stderr);
        format!(
            "{} does not run here: {}",
            program.display(),
            complaint.trim()
        )
    })
}
