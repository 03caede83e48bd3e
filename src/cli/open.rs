//! `open`: signs a browser in to the console with a link that works once.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use html_escape::encode_double_quoted_attribute;
use reqwest::StatusCode;

use super::{print, with_database};
use crate::auth::sessions::{LINK_TERM, Sessions};
use crate::auth::{Keys, key_file};
use crate::config::Config;
use crate::db::Database;
use crate::files;
use crate::http::console;

#[derive(Args)]
pub struct Open {
    /// Only print the link
    #[arg(long)]
    print: bool,
    /// Sign in with the read-only key
    #[arg(long)]
    read_only: bool,
}

const OTHER_SETTINGS: &str =
    "the server has another key or database; run this with the settings of `foundation serve`";

impl Open {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let (path, note) = match status_at(config, console::HOME).await? {
            StatusCode::OK => (console::HOME.to_owned(), String::new()),
            StatusCode::UNAUTHORIZED => (
                self.entrance(config).await?,
                format!(
                    " It works once, within {} minutes.",
                    LINK_TERM.as_secs() / 60
                ),
            ),
            StatusCode::NOT_FOUND => bail!("the server has no console; see CONSOLE_ENABLED"),
            status => bail!("the server answers {status}; try again shortly"),
        };
        let link = config.server.origin() + &path;
        let opening = if self.print || launch(config, &link).is_err() {
            "Open"
        } else {
            "If no browser opens, open"
        };
        eprintln!("{opening} this link.{note}\n");
        print(link)
    }

    /// The path of a link that the server will accept. It makes no key or database that is not there.
    async fn entrance(&self, config: &Config) -> anyhow::Result<String> {
        let has_key = self.read_only || config.auth.has_admin_key() || key_file(config)?.exists();
        ensure!(has_key && Database::exists(config).await, OTHER_SETTINGS);
        let keys = Keys::load(config)?;
        let key = keys
            .first(!self.read_only)
            .context("FOUNDATION_READ_ONLY_KEY is not set")?;
        let issue = async |database: &Database| {
            let sessions = Sessions {
                keys: &keys,
                pool: &database.pool,
            };
            let path = async || {
                sessions
                    .link(key)
                    .await
                    .map(|token| format!("{}?token={token}", console::ENTER))
                    .map_err(|_| anyhow!(OTHER_SETTINGS))
            };
            // One link is spent to see that the next will work.
            ensure!(
                status_at(config, &path().await?).await?.is_redirection(),
                OTHER_SETTINGS
            );
            path().await
        };
        with_database(config, issue).await
    }
}

async fn status_at(config: &Config, path: &str) -> anyhow::Result<StatusCode> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(30));
    let origin = config.server.local_origin();
    let answer = client
        .build()?
        .get(format!("{origin}{path}"))
        .send()
        .await
        .ok();
    Ok(answer
        .with_context(|| format!("nothing answers at {origin}; start `foundation serve` first"))?
        .status())
}

/// Through a private page that redirects, since every user can read a command line.
fn launch(config: &Config, link: &str) -> anyhow::Result<()> {
    let page = config.storage.data_dir()?.join("open-console.html");
    files::remove(&page)?;
    let redirect = format!(
        r#"<meta http-equiv="refresh" content="0;url={}">"#,
        encode_double_quoted_attribute(link)
    );
    files::create_private(&page, redirect.as_bytes())?;
    let usual = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    let mut browser = Command::new(std::env::var_os("BROWSER").unwrap_or(usual.into()));
    browser
        .arg(page)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok(browser.spawn().map(drop)?)
}
