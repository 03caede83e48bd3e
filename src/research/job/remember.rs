//! Stores a job's findings as memories, and its contradictions as relations.

use foldhash::HashMap;
use serde_json::json;
use uuid::Uuid;

use super::Job;
use crate::auth::Grants;
use crate::memory::create::NewAtom;
use crate::memory::fields::{Content, Object, RelationType, Tags, Unit};
use crate::memory::relations::Edge;
use crate::research::report::Report;
use crate::research::sources::Origin;
use crate::text::size::prefix;

impl Job {
    /// An atom's text is its quote, since only that was verified. Doing this again adds nothing.
    pub(super) async fn remember(&self, report: &Report) -> Result<Vec<Uuid>, String> {
        let (memory, owner) = (&self.research.memory, &Grants::owner());
        let (mut ids, mut atoms) = (Vec::new(), Vec::new());
        let mut atom_of: HashMap<usize, Uuid> = HashMap::default();
        for finding in &report.findings {
            let Some(source) = report
                .sources
                .iter()
                .map(|it| &it.details)
                .find(|it| it.number == finding.source)
            else {
                continue;
            };
            if source.origin == Origin::Memory {
                atom_of.extend(
                    source
                        .url
                        .trim_start_matches("memory:")
                        .parse()
                        .ok()
                        .map(|id| (finding.id, id)),
                );
                continue;
            }
            let text = Content::new(format!("{}: {}", source.title, finding.quote))?;
            let mut atom = NewAtom::new(text, self.request().namespace.clone().unwrap_or_default());
            atom.tags = Tags::new(vec!["research".to_owned()])?;
            atom.source = Object::from_json(json!({
                "type": "research", "research_id": self.lease.job.id, "url": prefix(&source.url, 1000), "quote": prefix(&finding.quote, 1000),
                "locator": finding.locator, "published": source.published, "retrieved_at": source.retrieved_at,
            }))?;
            ids.push(finding.id);
            atoms.push(atom);
        }
        let stored = memory
            .create_many(owner, atoms, true)
            .await
            .map_err(|error| error.to_string())?;
        let stored: Vec<Uuid> = stored.into_iter().flatten().map(|it| it.atom.id).collect();
        atom_of.extend(ids.into_iter().zip(stored.iter().copied()));
        for contradiction in &report.contradictions {
            let ends: Vec<Uuid> = contradiction
                .finding_ids
                .iter()
                .filter_map(|id| atom_of.get(id).copied())
                .collect();
            for to in ends.iter().filter(|to| **to != ends[0]) {
                let edge = Edge {
                    from: ends[0],
                    to: *to,
                    kind: RelationType::new("contradicts")?,
                };
                let about = Object::from_json(
                    json!({"description": prefix(&contradiction.description, 900)}),
                )?;
                memory
                    .link(owner, &edge, Unit::one(), &about)
                    .await
                    .map_err(|error| error.to_string())?;
            }
        }
        Ok(stored)
    }
}
