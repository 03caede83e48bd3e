//! Runs a request of the change loop, and prints its reply for a person or exactly.

mod commands;

use std::sync::Arc;

use anyhow::{Context, ensure};
use foundation_actors::Tree;
use futures_util::FutureExt;
use tokio::sync::OnceCell;

pub use self::commands::Command;
use super::{print, print_json, while_open};
use crate::app::App;
use crate::auth::Grants;
use crate::change::answer::Reason;
use crate::change::autonomy::ReasonCode;
use crate::change::faults::choice;
use crate::change::request::{Reply, Request};
use crate::change::{Changes, MemorySource, Reach, yaml};
use crate::config::Config;
use crate::db::Database;

// The options that every command of the change loop takes. A doc comment would replace their help.
#[derive(Default, clap::Args)]
pub struct Shared {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Alter a change that an autonomy session is running, for this reason code
    #[arg(long, global = true, hide_short_help = true, value_name = "CODE", value_parser = choice::<ReasonCode>)]
    pub bypass_autonomy_lock: Option<ReasonCode>,
}

type LazyApp = Arc<OnceCell<Option<App>>>;

/// Memory is available to someone who has used it. Nobody gets a database for a change's sake.
fn memory_source(config: &Config, app: &LazyApp) -> MemorySource {
    let (config, app) = (Arc::new(config.clone()), Arc::clone(app));
    Box::new(move || {
        let (config, app) = (Arc::clone(&config), Arc::clone(&app));
        async move {
            let open = async || {
                Database::exists(&config).await.then_some(())?;
                let opened = App::open(&config)
                    .await
                    .inspect_err(|error| tracing::warn!("memory is not available: {error:#}"))
                    .ok()?;
                opened.warm_up().await;
                Some(opened)
            };
            app.get_or_init(open)
                .await
                .as_ref()
                .map(|it| Arc::clone(&it.memory))
        }
        .boxed()
    })
}

pub async fn perform(
    config: &Config,
    request: Request,
    Shared {
        json,
        bypass_autonomy_lock,
    }: Shared,
) -> anyhow::Result<()> {
    let show: fn(&serde_json::Value) -> String = match request {
        Request::Template | Request::QualityInit { .. } => |view| format!("{view:#}"),
        Request::Packet { .. } => ToString::to_string,
        Request::Hash(..) => |view| {
            view["workspaceHash"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        },
        Request::List { .. } => list,
        Request::Doctor(_) => diagnosis,
        _ => |view| yaml(view).trim_end().to_owned(),
    };
    let (is_hook, is_authoring) = (
        matches!(request, Request::Meter(_)),
        matches!(
            request,
            Request::Start(_) | Request::Revise(..) | Request::Amend(..)
        ),
    );
    let app = LazyApp::default();
    let open = async {
        let here = std::env::current_dir().context("cannot find the working directory")?;
        Ok(Changes::new(
            config,
            Reach::Terminal(here),
            Arc::new(Tree::start().await?),
            memory_source(config, &app),
        ))
    };
    let close = async |_: &Arc<Changes>| {
        if let Some(Some(app)) = app.get() {
            app.close().await;
        }
    };
    let reply = while_open(open, close, async |changes| {
        changes
            .perform(&Grants::owner(), None, request, bypass_autonomy_lock)
            .await
    })
    .await?;
    let has_faults = match &reply {
        Reply::Answer(answer) => is_authoring && answer.reason == Reason::SpecFaults,
        Reply::View(view) => view["faults"].as_array().is_some_and(|it| !it.is_empty()),
    };
    let plain = |text: String| print(crate::text::printable(&text));
    match reply {
        _ if is_hook => {}
        reply if json => print_json(&reply.json())?,
        Reply::Answer(answer) => plain(answer.to_string())?,
        Reply::View(view) => plain(show(&view))?,
    }
    ensure!(!has_faults, "there are faults to mend");
    Ok(())
}

fn each<'a>(
    view: &'a serde_json::Value,
    name: &str,
) -> impl Iterator<Item = &'a serde_json::Value> + use<'a> {
    view[name].as_array().into_iter().flatten()
}

fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(view: &serde_json::Value) -> String {
    let width = each(view, "changes")
        .map(|it| text(&it["id"]).len())
        .max()
        .unwrap_or(0);
    let line = |it: &serde_json::Value| {
        let (id, status, lane) = (text(&it["id"]), text(&it["status"]), text(&it["lane"]));
        format!(
            "{id:width$}  {status:13}  {lane:19}  {}/{} tasks  {}",
            it["ticked"],
            it["tasks"],
            text(&it["problem"])
        )
        .trim_end()
        .to_owned()
    };
    each(view, "changes")
        .map(line)
        .reduce(|all, line| all + "\n" + &line)
        .unwrap_or_else(|| "No change is open.".to_owned())
}

fn diagnosis(view: &serde_json::Value) -> String {
    let fault = |it: &serde_json::Value| {
        format!(
            "FAIL  {}: {}. {}.",
            [text(&it["file"]), text(&it["path"])].join(" ").trim_end(),
            text(&it["problem"]),
            text(&it["mend"])
        )
    };
    let mut lines = Vec::from_iter(each(view, "faults").map(fault));
    lines.extend(
        lines
            .is_empty()
            .then(|| "ok    nothing stops this stage".to_owned()),
    );
    lines.extend(each(view, "warnings").map(|it| format!("warn  {}", text(it))));
    lines.join("\n")
}
