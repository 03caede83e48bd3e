//! The change loop's use of memory. It is a help, so a failure here is only a warning.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;
use uuid::Uuid;

use super::Project;
use super::plan::Plan;
use super::plan::tasks::Task;
use crate::auth::Grants;
use crate::count::Count;
use crate::memory::Memory;
use crate::memory::context::Listing;
use crate::memory::create::NewAtom;
use crate::memory::fields::{Content, Namespace, Object, Query, Tags};
use crate::memory::search::Search;
use crate::text::size::{Cost, prefix};

const PACKET_CHARACTERS: usize = 1500;

/// Gives memory if it is available. Asked only when memory is needed, since it may have to start a database.
pub type MemorySource = Box<dyn Fn() -> BoxFuture<'static, Option<Arc<Memory>>> + Send + Sync>;

impl Project {
    fn namespace(&self) -> Result<Namespace, String> {
        format!(
            "project:{}",
            super::slug(&self.root.file_name().unwrap_or_default().to_string_lossy())
        )
        .parse()
    }

    pub(super) async fn recall(&self, plan: &Plan, task: &Task) -> Result<Vec<String>, String> {
        let Some(memory) = (self.changes.memory)().await else {
            return Ok(Vec::new());
        };
        let query =
            Query::new(prefix(&format!("{}. {}", plan.title, task.outcome), 500).to_owned())?;
        let search = Search {
            limit: Count::new(6)?,
            ..Search::new(query, Some(self.namespace()?))
        };
        let found = memory
            .context(
                &Grants::owner(),
                search,
                Cost::budget(PACKET_CHARACTERS, None),
                Listing::None,
            )
            .await;
        let found = found.map_err(|error| error.to_string())?;
        Ok(found
            .context
            .lines()
            .filter(|_| found.atom_count > 0)
            .map(str::to_owned)
            .collect())
    }

    /// Doing this again adds nothing.
    pub(super) async fn remember(&self, plan: &Plan) -> Result<Vec<Uuid>, String> {
        let Some(memory) = (self.changes.memory)().await else {
            return Ok(Vec::new());
        };
        let atom = |text: String| {
            let mut atom = NewAtom::new(
                Content::new(format!("{}: {text}", plan.title))?,
                self.namespace()?,
            );
            // The same decision may be there, forgotten by an undo.
            atom.dedupe = crate::memory::create::Dedupe::Replace;
            atom.tags = Tags::new(vec!["decision".to_owned()])?;
            atom.source = Object::from_json(json!({"type": "change", "change": plan.id}))?;
            Ok::<_, String>(atom)
        };
        let atoms = [plan.why.clone()]
            .into_iter()
            .chain(plan.decided())
            .map(atom)
            .collect::<Result<_, _>>()?;
        let stored = memory
            .create_many(&Grants::owner(), atoms, true)
            .await
            .map_err(|error| error.to_string())?;
        Ok(stored.into_iter().flatten().map(|it| it.atom.id).collect())
    }

    pub(super) async fn forget(&self, atoms: &[Uuid]) -> Result<(), String> {
        for atom in atoms {
            let memory = (self.changes.memory)()
                .await
                .ok_or("memory is not available")?;
            memory
                .forget(&Grants::owner(), *atom)
                .await
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}
