//! Deletes jobs and archived texts that have outlived their time.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell, Chore};

use super::Research;

struct Housekeeping(Weak<Research>);

pub async fn start(research: &Arc<Research>, tree: &Tree) {
    chore::start(
        tree,
        "research housekeeping",
        Bell::default(),
        Housekeeping(Arc::downgrade(research)),
    )
    .await;
}

impl Chore for Housekeeping {
    async fn run(&self) -> Duration {
        let Some(research) = self.0.upgrade() else {
            return Duration::from_secs(3600);
        };
        let settings = &research.config.research;
        let life = settings
            .ttl_hours
            .map(|hours| Duration::from_secs((hours * 3600.0) as u64));
        let sweep = sqlx::query(
            "WITH expired AS (DELETE FROM research_jobs WHERE status NOT IN ('queued', 'running') AND updated_at < now() - $1)
             DELETE FROM model_budgets WHERE account LIKE 'deepres-%' AND split_part(account, '/', 1) NOT IN (SELECT id FROM research_jobs)",
        );
        if let Err(error) = sweep.bind(life).execute(&research.pool).await {
            tracing::debug!(%error, "old research could not be deleted yet");
        }
        let days = u64::from(settings.deep_research_archive_retention_days);
        if let (Ok(folder), 1..) = (super::audit::archive_dir(&research.config), days) {
            let _ = tokio::task::spawn_blocking(move || {
                prune(folder, Duration::from_secs(days * 86_400))
            })
            .await;
        }
        life.unwrap_or(Duration::MAX)
            .clamp(Duration::from_secs(1), Duration::from_secs(600))
    }
}

fn prune(folder: PathBuf, life: Duration) {
    for entry in walkdir::WalkDir::new(folder)
        .min_depth(1)
        .contents_first(true)
        .into_iter()
        .flatten()
    {
        let age = entry
            .metadata()
            .ok()
            .and_then(|it| it.modified().ok()?.elapsed().ok());
        let _ = match age {
            // Fails, as it should, unless the folder is empty.
            _ if entry.file_type().is_dir() => std::fs::remove_dir(entry.path()),
            Some(age) if age > life => std::fs::remove_file(entry.path()),
            _ => Ok(()),
        };
    }
}
