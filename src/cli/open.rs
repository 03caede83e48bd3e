//! `open`: signs a browser in to the console with a link that works once.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use html_escape::encode_double_quoted_attribute;

use super::{print, with_database};
use crate::auth::Keys;
use crate::auth::sessions::{LINK_TERM, Sessions};
use crate::config::Config;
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

impl Open {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        ensure!(
            config.server.console,
            "the console is turned off by CONSOLE_ENABLED"
        );
        check_ready(&config.server.local_origin()).await?;
        let keys = Keys::load(config)?;
        let variable = if self.read_only {
            "FOUNDATION_READ_ONLY_KEY"
        } else {
            "FOUNDATION_ADMIN_KEY"
        };
        let key = keys
            .first(!self.read_only)
            .with_context(|| format!("{variable} is not set"))?;
        let token = with_database(config, async |database| {
            Ok(Sessions {
                keys: &keys,
                pool: &database.pool,
            }
            .link(key)
            .await?)
        })
        .await?;
        let link = format!("{}{}?token={token}", config.server.origin(), console::ENTER);
        let opening = if self.print || launch(config, &link).is_err() {
            "Open"
        } else {
            "If no browser opens, open"
        };
        eprintln!(
            "{opening} this link. It works once, within {} minutes.\n",
            LINK_TERM.as_secs() / 60
        );
        print(link)
    }
}

async fn check_ready(origin: &str) -> anyhow::Result<()> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(5))
        .build()?;
    let answer = client.get(format!("{origin}/ready")).send().await.ok();
    let answer = answer
        .with_context(|| format!("nothing answers at {origin}; start `foundation serve` first"))?;
    ensure!(
        answer.status().is_success(),
        "the server at {origin} is not ready; try again shortly"
    );
    Ok(())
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
