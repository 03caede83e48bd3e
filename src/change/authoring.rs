//! `change start`, `revise` and `amend`. Nothing is written unless the result has no fault.

use anyhow::ensure;
use serde_json::{Value, json};

use super::answer::{Action, Answer, Next, Reason, Step};
use super::budget::Mode;
use super::faults::Faults;
use super::plan::compile::{Compiler, headline};
use super::plan::draft::Draft;
use super::plan::{Folder, Plan, read_folder};
use super::run::{Advance, Run, Work};
use super::state::Status;
use super::{Project, check_name, slug};
use crate::files;

const LONGEST_ID: usize = 48;
const MOST_DRAFT_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Authoring<'a> {
    Start,
    /// Replaces the requirements and tasks, before Build.
    Revise(&'a str),
    /// Alters those that it names, until Land starts.
    Amend(&'a str),
}

/// JSON, or YAML if its name says so.
pub struct Document {
    pub name: String,
    pub text: String,
}

impl Document {
    pub fn value(&self) -> anyhow::Result<Value> {
        let mut faults = Faults::default();
        let value = faults.parse(&self.name, &self.text);
        faults.check().map(|()| value.unwrap_or_default())
    }
}

fn id_for(draft: &Draft) -> String {
    let words = slug(
        &draft
            .title
            .clone()
            .unwrap_or_else(|| headline(&draft.intent)),
    );
    let short = &words[..words.floor_char_boundary(LONGEST_ID)];
    let whole_words = if short.len() < words.len() {
        short.rsplit_once('-').map_or(short, |it| it.0)
    } else {
        short
    };
    draft.id.clone().unwrap_or_else(|| whole_words.to_owned())
}

impl Project {
    pub async fn author(
        &self,
        authoring: Authoring<'_>,
        document: &Document,
    ) -> anyhow::Result<Answer> {
        ensure!(
            document.text.len() <= MOST_DRAFT_BYTES,
            "{} is larger than 1 MiB",
            document.name
        );
        let (mut faults, source) = (Faults::default(), &document.name);
        let draft: Draft = faults.read(source, &document.text);
        let is_readable = !faults.has(source, "") && !faults.has(source, "$");
        if is_readable {
            draft.check(
                source,
                !matches!(authoring, Authoring::Amend(_)),
                &mut faults,
            );
        }
        let (verb, id) = match authoring {
            Authoring::Start => ("start".to_owned(), id_for(&draft)),
            Authoring::Revise(id) => (format!("revise {id}"), id.to_owned()),
            Authoring::Amend(id) => (format!("amend {id}"), id.to_owned()),
        };
        let retry = format!("foundation change {verb} {}", super::quoted(source));
        if authoring != Authoring::Start {
            self.check_known(&id)?;
        } else if check_name(&id).is_err() || id == "archive" {
            if draft.id.is_some() || faults.errors.is_empty() {
                faults.add(
                    source,
                    "$.id",
                    "the change has no usable id",
                    "Give one of letters, digits and hyphens",
                );
            }
            let next = Next::faults(Action::Edit, &faults.errors);
            return Ok(Answer {
                action: next.action,
                reason: next.reason,
                change: "the draft".to_owned(),
                status: Status::Change,
                message: next.message,
                details: next.details,
                warnings: Vec::new(),
                resume: retry,
            });
        }
        let Some(mut run) = Run::start(self, &id, Advance::default()).await? else {
            return self.working(&id, &Advance::default());
        };
        let end = run
            .author(authoring, &draft, source, is_readable, faults)
            .await;
        let mut answer = run.finish(end)?;
        if answer.reason == Reason::SpecFaults {
            answer.resume = retry;
        }
        Ok(answer)
    }
}

impl Run<'_> {
    async fn author(
        &mut self,
        authoring: Authoring<'_>,
        draft: &Draft,
        source: &str,
        is_readable: bool,
        mut faults: Faults,
    ) -> Step<Next> {
        let (project, folder) = (self.project, self.project.folder(&self.id));
        self.check_stage(authoring)?;
        if authoring == Authoring::Start {
            self.conclude_investigation().await?;
        }
        let files = if folder.exists() {
            read_folder(&folder)?
        } else {
            Folder::new()
        };
        let former = Plan::read(project, &self.id, files, &mut Faults::default());
        let (has_draft_faults, mut compiler) = (
            !faults.errors.is_empty(),
            Compiler {
                project,
                draft,
                source,
                faults: &mut faults,
            },
        );
        let files = if matches!(authoring, Authoring::Amend(_)) {
            compiler.amend(&former)
        } else {
            compiler.revise(&former)
        };
        let mut found = Faults::default();
        let work = project.work_of(Plan::read(project, &self.id, files, &mut found), &mut found)?;
        // What the draft lacks has been said already, in its own terms.
        let echoes = ["has no", "no task", "does not say why"];
        faults
            .errors
            .extend(found.errors.into_iter().filter(|fault| {
                is_readable
                    && !(has_draft_faults && echoes.iter().any(|it| fault.problem.contains(it)))
            }));
        if !faults.errors.is_empty() {
            return Err(Next::faults(Action::Edit, &faults.errors).into());
        }
        self.check_scope_may_grow(&former, &work)?;

        let only_adds = work.plan.only_adds_to(&former);
        self.state.approval = self
            .state
            .approval
            .take()
            .filter(|it| only_adds && it.digest == former.content_digest());
        self.state
            .approval
            .iter_mut()
            .for_each(|it| it.digest = work.plan.content_digest());
        self.write_folder(&former.files, &work.plan.files)?;
        self.state.status = if self.state.sandboxes.is_empty() {
            Status::Change
        } else {
            Status::Building
        };
        self.audit(if authoring == Authoring::Start { "started" } else { "revised" }, json!({"digest": work.plan.content_digest(), "keptApproval": self.state.approval.is_some()}))?;
        let work = self.load()?;
        self.require_approval(&work)?;
        Ok(Next::new(
            Action::Done,
            Reason::Recorded,
            "The change is updated, and its approval stands.",
        )
        .with("route", &work.route))
    }

    fn check_stage(&self, authoring: Authoring) -> anyhow::Result<()> {
        let (id, status) = (&self.id, self.state.status);
        match authoring {
            Authoring::Start => ensure!(
                !self.project.folder(id).exists() && status <= Status::Change,
                "the id {id} is taken; give the draft another, or use `foundation change revise {id}`"
            ),
            _ if !self.project.folder(id).is_dir() => {
                anyhow::bail!("{id} has no open folder to alter")
            }
            Authoring::Revise(_) => ensure!(
                status <= Status::Change,
                "Build has begun, so use `foundation change amend {id}`"
            ),
            Authoring::Amend(_) => ensure!(
                status < Status::Applied,
                "Land has begun, so {id} cannot be amended"
            ),
        }
        Ok(())
    }

    fn check_scope_may_grow(&self, former: &Plan, work: &Work) -> anyhow::Result<()> {
        let grows = self.state.status > Status::Change
            && !work
                .plan
                .requirement_names()
                .is_subset(&former.requirement_names());
        let is_finishing = self
            .project
            .budget_standing(work, &self.state.windows)?
            .mode
            >= Mode::CompletionOnly;
        ensure!(
            !(grows && is_finishing),
            "85% of the budget window is spent, so the change is completion-only and takes no new requirement; start another change, or run `foundation budget continue`"
        );
        for repository in self.state.sandboxes.keys() {
            ensure!(
                work.places.contains_key(repository),
                "the change has a workspace in {repository}, so it must stay among its repositories"
            );
        }
        Ok(())
    }

    /// Keeps a copy of each file that it replaces, since a person may have edited it.
    fn write_folder(&self, before: &Folder, after: &Folder) -> anyhow::Result<()> {
        let folder = self.project.confined(&self.project.folder(&self.id))?;
        let kept = self.project.state(format!(
            "recovery/revisions/{}/{}",
            self.id,
            chrono::Utc::now().timestamp_millis()
        ));
        for (name, _) in before
            .iter()
            .filter(|(name, text)| after.get(*name) != Some(text))
        {
            super::land::put(Some(&folder.join(name)), &kept.join(name))?;
            if !after.contains_key(name) {
                files::remove(&folder.join(name))?;
                folder
                    .join(name)
                    .ancestors()
                    .skip(1)
                    .take_while(|it| std::fs::remove_dir(it).is_ok())
                    .for_each(drop);
            }
        }
        after
            .iter()
            .filter(|(name, text)| before.get(*name) != Some(text))
            .try_for_each(|(name, text)| files::write(&folder.join(name), text))
    }
}
