//! The optional first stage: the code is read and not changed, and a report says what to do.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use super::{Advance, Question, Run};
use crate::change::answer::{Action, Answer, Next, Reason, Step};
use crate::change::openspec::markdown::{inline, section, without_comments};
use crate::change::plan::tasks::ROOT;
use crate::change::sandbox::Place;
use crate::change::state::Status;
use crate::change::{Project, check_name};
use crate::files;

const FOLDER: &str = "openspec/investigations";
const READY: &str = "ready-for-change";
const UNDECIDED: &str = "needs-user-decision";

impl Project {
    pub async fn investigate(&self, id: &str, question: &str) -> anyhow::Result<Answer> {
        check_name(id).map_err(|fault| anyhow!(fault))?;
        ensure!(
            self.check_known(id).is_err(),
            "the id {id} is taken; choose another, or run `foundation advance {id}`"
        );
        let Some(mut run) = Run::start(self, id, Advance::default()).await? else {
            return self.working(id, &Advance::default());
        };
        let report = run.report_file()?;
        if !report.exists() {
            let question = inline(question);
            files::write(
                &report,
                format!(
                    "# {id}\n\n## Question\n\n{question}\n\n## Findings\n\n<!-- What the code shows, with paths. -->\n\n## Outcome\n\n<!-- {READY}, or {UNDECIDED} and the question for the user. -->\n"
                ),
            )?;
        }
        run.state.status = Status::Investigating;
        run.state.investigated_tree = Some(Place::of(self, id, ROOT)?.base_now().await?.tree);
        let end = run.drive().await;
        run.finish(end)
    }
}

impl Run<'_> {
    fn report_file(&self) -> anyhow::Result<PathBuf> {
        self.project.confined(
            &self
                .project
                .root
                .join(format!("{FOLDER}/{}.report.md", self.id)),
        )
    }

    /// Goes on only once the report is ready and the change has a folder.
    pub(super) async fn investigate(&mut self) -> Step {
        self.conclude_investigation().await?;
        if !self.project.folder(&self.id).is_dir() {
            let message = format!(
                "The investigation is ready. Write a draft with the id {}; `foundation change start --template` prints one.",
                self.id
            );
            return Err(Next::new(Action::Edit, Reason::DraftNeeded, message)
                .with("contextFiles", [self.report_file()?])
                .resumed_by("foundation change start DRAFT".to_owned())
                .into());
        }
        self.state.status = Status::Change;
        Ok(())
    }

    pub async fn conclude_investigation(&mut self) -> Step {
        let Some(before) = self.state.investigated_tree.clone() else {
            return Ok(());
        };
        let (report, place) = (
            self.report_file()?,
            Place::of(self.project, &self.id, ROOT)?,
        );
        let now = place.base_now().await?.tree;
        let edits = place.checkout.edits(&before, &now).await?;
        let changed = Vec::from_iter(
            edits
                .into_iter()
                .map(|it| it.path)
                .filter(|it| !it.starts_with("openspec/")),
        );
        let text = without_comments(&files::read_text(&report).unwrap_or_default());
        let outcome = section(&text, "Outcome").unwrap_or_default();
        if section(&text, "Findings").is_none()
            || !(outcome.contains(READY) || outcome.contains(UNDECIDED))
        {
            let message = format!(
                "Read the code without changing it. Write the report's Findings, and {READY} or {UNDECIDED} under Outcome."
            );
            return Err(Next::new(Action::Edit, Reason::Investigation, message)
                .with("workspace", &self.project.root)
                .with("contextFiles", [report])
                .into());
        }
        if !changed.is_empty() {
            let question = Question::new(
                Reason::InvestigationChangedCode,
                "Code is read-only during an investigation, but these files changed. Undo any edit of yours.",
                &changed,
            );
            self.ask(
                question
                    .with("paths", &changed)
                    .option("keep", "The edits are the user's own"),
            )?;
            self.state.investigated_tree = Some(now);
        }
        if outcome.contains(UNDECIDED) {
            let question = Question::new(
                Reason::InvestigationDecision,
                "The investigation needs the user's decision.",
                &outcome,
            );
            let choice = self.ask(
                question
                    .with("question", &outcome)
                    .option("proceed", "Go on, with the user's answer as the reason"),
            )?;
            files::write(
                &report,
                format!(
                    "{}\n\n## Decision\n\n{}\n",
                    files::read_text(&report)?.trim_end(),
                    inline(&choice.ruling.reason)
                ),
            )?;
        }
        self.state.investigated_tree = None;
        Ok(())
    }
}
