//! Land: puts a proven change into the user's checkout, uncommitted, and archives it. HEAD and the index never move.
//!
//! Everything is planned first. Saving the plan in the change's state is the point of no return:
//! from there, any later call finishes the landing or rolls it back whole.

mod archive;
mod commit;
mod deliver;
mod destination;
mod journal;
mod naming;
mod undo;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use self::archive::plan_archive;
pub use self::journal::put;
use self::journal::{Entry, Journal, Side, crash_point};
pub use self::naming::check_patterns;
use super::Project;
use super::answer::{Action, Next, Reason, Step};
use super::faults::Faults;
use super::git::EditKind;
use super::plan::documents::{Access, Handoff, Timing};
use super::plan::tasks::ROOT;
use super::plan::{Plan, read_folder};
use super::policy::words;
use super::project::read_json;
use super::run::{Question, Run, Survey, Through, Work, try_lock};
use super::sandbox::{Content, Place};
use super::state::Status;
use crate::files;

const LANDINGS: &str = "landings.json";

words! {
    Phase { Applying, Tidying, Landed, Reverting }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Landing {
    phase: Phase,
    entries: Vec<Entry>,
    /// From the project's root.
    archive: String,
    content: Content,
    /// Each written repository's HEAD at the time.
    heads: BTreeMap<String, Option<String>>,
    memories: Vec<Uuid>,
    deliveries: BTreeMap<String, deliver::Delivery>,
}

/// The project's record of landings, by which other changes know that their base has moved.
#[derive(Default, Serialize, Deserialize)]
struct Landings {
    count: u64,
    latest: Option<String>,
}

impl Project {
    pub(super) fn landings(&self) -> anyhow::Result<u64> {
        Ok(read_json::<Landings>(&self.state(LANDINGS))?
            .unwrap_or_default()
            .count)
    }

    /// The change that has the checkout half written, if there is one.
    pub(super) fn unfinished_landing(&self) -> anyhow::Result<Option<String>> {
        let Some(id) = read_json::<Landings>(&self.state(LANDINGS))?.and_then(|it| it.latest)
        else {
            return Ok(None);
        };
        Ok(self
            .state_of(&id)?
            .landing
            .filter(|it| matches!(it.phase, Phase::Applying | Phase::Reverting))
            .map(|_| id))
    }

    fn journal<'a>(
        &'a self,
        id: &str,
        entries: &'a mut Vec<Entry>,
    ) -> Journal<'a, impl Fn(&str) -> anyhow::Result<PathBuf> + 'a> {
        Journal {
            folder: self.state("changes").join(id).join("journal"),
            entries,
            checkout: |repository: &str| Ok(self.repository(repository)?.path),
        }
    }

    pub(super) fn owner_of<'a>(&'a self, handoff: &'a Handoff) -> &'a str {
        handoff
            .owner
            .as_ref()
            .unwrap_or(&self.policy.workflow.handoff_default_owner)
    }

    /// A landed change's plan, from the archive.
    pub(super) fn archived_plan(&self, id: &str, landing: &Landing) -> anyhow::Result<Plan> {
        let files = read_folder(&self.confined(&self.root.join(&landing.archive))?)
            .with_context(|| format!("cannot read {}", landing.archive))?;
        Ok(Plan::read(self, id, files, &mut Faults::default()))
    }
}

impl Run<'_> {
    /// One change writes to the checkout at a time.
    async fn lock_checkout(&self) -> Step<File> {
        let busy =
            |condition: String| Next::wait(Reason::LandInProgress, "another change", condition);
        let lock = try_lock(self.project.lock_file("land")?)
            .await
            .ok_or_else(|| busy("it is being landed".to_owned()))?;
        match self
            .project
            .unfinished_landing()?
            .filter(|it| *it != self.id)
        {
            Some(other) => Err(busy(format!(
                "{other} is half landed; run `foundation advance {other}` first"
            ))
            .into()),
            None => Ok(lock),
        }
    }

    fn begin_writing(&mut self, landing: Landing) -> anyhow::Result<()> {
        self.project.update(LANDINGS, |it: &mut Landings| {
            *it = Landings {
                count: it.count + 1,
                latest: Some(self.id.clone()),
            }
        })?;
        crash_point();
        (self.state.status, self.state.landing) = (Status::Applied, Some(landing));
        self.save()
    }

    pub(in crate::change) async fn land(&mut self, work: &Work, survey: &Survey) -> Step<Next> {
        self.require_handoffs_and_usage(work, survey)?;
        let lock = self.lock_checkout().await?;
        let landings = self.project.landings()?;
        if self
            .state
            .sandboxes
            .values()
            .any(|it| it.landed != landings)
        {
            return Err(Next::new(
                Action::Working,
                Reason::LandInProgress,
                "Another change has just landed. Resume, and this one is replayed on top of it.",
            )
            .into());
        }
        let landing = self.plan_landing(work, survey).await?;
        self.begin_writing(landing)?;
        self.finish_landing(lock).await
    }

    fn require_handoffs_and_usage(&mut self, work: &Work, survey: &Survey) -> Step {
        let is_due = |it: &&Handoff| {
            it.timing == Some(Timing::BeforeLand) && !self.state.finished_handoffs.contains(&*it.id)
        };
        if let Some(handoff) = work.plan.handoffs.iter().find(is_due) {
            let command = format!(
                "foundation change resolve {} --handoff={} --decision-ref REF",
                self.id,
                super::quoted(&handoff.id)
            );
            return Err(Next::wait(
                Reason::Handoff,
                self.project.owner_of(handoff),
                handoff.operation.trim_end_matches('.'),
            )
            .with("command", command)
            .into());
        }
        let is_excused = self.state.unmeasured.as_ref() == Some(&survey.identity);
        if self.project.policy.telemetry.require_usage
            && self.project.account(&self.id)?.sources.is_empty()
            && !is_excused
        {
            let message = format!(
                "telemetry.requireUsage is on, and no usage has been measured for this change. The hook that `foundation init` installs measures it in Claude Code and Codex, and `foundation change usage {}` takes another host's figures.",
                self.id
            );
            self.ask(
                Question::new(Reason::UsageUnknown, message, &survey.identity).option(
                    "land-unmeasured",
                    "Land it, with its usage on record as unknown",
                ),
            )?;
            self.state.unmeasured = Some(survey.identity.clone());
        }
        Ok(())
    }

    /// Prepares every repository before any is written.
    async fn plan_landing(&mut self, work: &Work, survey: &Survey) -> Step<Landing> {
        let (project, id, mut entries, mut heads) =
            (self.project, self.id.clone(), Vec::new(), BTreeMap::new());
        let mut journal = project.journal(&id, &mut entries);
        files::remove(&journal.folder)?;
        for scope in work
            .plan
            .scopes
            .iter()
            .filter(|it| it.mode == Access::Write)
        {
            let (place, tree) = (work.place(&scope.id)?, survey.content.tree(&scope.id));
            let (base, now) = (
                self.sandbox(&scope.id)?.base.clone(),
                place.base_now().await?,
            );
            let merge = place.checkout.merge(&base.commit, tree, &now.tree).await?;
            if !merge.conflicts.is_empty() {
                return self
                    .ask_about_conflict(work, place, tree, merge.conflicts)
                    .await;
            }
            let edits = place.checkout.edits(&now.tree, &merge.tree).await?;
            let is_unseen = |path: &str| {
                journal::fingerprint_in(&place.checkout.folder, path)
                    .map_or(true, |it| it.is_some())
            };
            if let Some(edit) = edits
                .iter()
                .find(|it| it.kind == EditKind::Added && is_unseen(&it.path))
            {
                return Err(Next::wait(Reason::TargetEditConflict, "the user", format!("the change adds {}, where the checkout has an ignored file; move that away", edit.path)).into());
            }
            // Written by git, so that line ends and filters are as in any checkout.
            let (git, staged) = (
                place.indexed(
                    &place.checkout.with("GIT_ATTR_SOURCE", &merge.tree),
                    "land-index",
                )?,
                journal.folder.join("staged").join(&scope.id),
            );
            let written: String = edits
                .iter()
                .filter(|it| it.kind != EditKind::Deleted)
                .map(|it| format!("{}\0", it.path))
                .collect();
            git.run(&["read-tree", &merge.tree]).await?;
            git.fed(
                &[
                    "checkout-index",
                    "-f",
                    "-z",
                    "--stdin",
                    &format!("--prefix={}/", staged.display()),
                ],
                &written,
            )
            .await?;
            for edit in &edits {
                journal.add(
                    &scope.id,
                    &edit.path,
                    Some(staged.join(&edit.path))
                        .filter(|_| edit.kind != EditKind::Deleted)
                        .as_deref(),
                )?;
            }
            let later = place.base_now().await?.tree;
            if place
                .checkout
                .edits(&now.tree, &later)
                .await?
                .iter()
                .any(|it| journal.future(&scope.id, &it.path).is_some())
            {
                return Err(Next::wait(
                    Reason::TargetEditConflict,
                    "the user",
                    "a file of the change is being edited in the checkout right now",
                )
                .into());
            }
            place
                .checkout
                .save_patch(&base.tree, tree, &place.file("patch"))
                .await?;
            heads.insert(scope.id.clone(), now.head);
            crash_point();
        }
        let archive = plan_archive(project, &work.plan, &mut journal)?;
        if !heads.contains_key(ROOT) {
            heads.insert(
                ROOT.to_owned(),
                Place::of(project, &id, ROOT)?.checkout.head().await?,
            );
        }
        files::remove(&journal.folder.join("staged"))?;
        drop(journal);
        Ok(Landing {
            phase: Phase::Applying,
            entries,
            archive,
            content: survey.content.clone(),
            heads,
            memories: Vec::new(),
            deliveries: BTreeMap::new(),
        })
    }

    async fn ask_about_conflict<T>(
        &mut self,
        work: &Work,
        place: &Place,
        tree: &str,
        conflicts: Vec<String>,
    ) -> Step<T> {
        let question = Question::new(
            Reason::TargetEditConflict,
            "The user's uncommitted edits and this change alter the same lines. Nothing has been written.",
            (tree, &conflicts),
        );
        self.ask(question.with("paths", &conflicts).option(
            "replay",
            "Copy the user's edits into the workspace, to be merged there and proven again",
        ))?;
        self.replay(place, tree).await?;
        let content = self.content(work).await?;
        self.require_no_conflict(work, &content)?;
        Err(Next::new(
            Action::Working,
            Reason::ProofInProgress,
            "The work was replayed. Resume to prove it again.",
        )
        .into())
    }

    /// Finishes what an earlier call began. None if the change has not landed.
    pub(super) async fn resume_landing(&mut self) -> Step<Option<Next>> {
        match self.state.landing.as_ref().map(|it| it.phase) {
            None => Ok(None),
            Some(Phase::Landed) => Ok(Some(self.landed())),
            Some(Phase::Reverting) => {
                let _lock = self.lock_checkout().await?;
                self.revert().await?;
                Err(Next::wait(Reason::LandRolledBack, "the user", "an interrupted rollback of Land is now finished, and they must say whether to land again").resumed_by(self.command(Through::Proven)).into())
            }
            Some(Phase::Applying | Phase::Tidying) => {
                let lock = self.lock_checkout().await?;
                self.finish_landing(lock).await.map(Some)
            }
        }
    }

    fn landing(&mut self) -> anyhow::Result<&mut Landing> {
        self.state
            .landing
            .as_mut()
            .context("the change has not landed")
    }

    fn enter(&mut self, phase: Phase) -> anyhow::Result<()> {
        crash_point();
        self.landing()?.phase = phase;
        self.save()?;
        crash_point();
        Ok(())
    }

    async fn finish_landing(&mut self, lock: File) -> Step<Next> {
        let (project, id) = (self.project, self.id.clone());
        if self.landing()?.phase == Phase::Applying {
            let written = write_all(&project.journal(&id, &mut self.landing()?.entries));
            if let Err(error) = written {
                self.enter(Phase::Reverting)?;
                self.revert().await?;
                return Err(Next::wait(
                    Reason::LandRolledBack,
                    "the user",
                    format!("Land was rolled back, because {error:#}"),
                )
                .resumed_by(self.command(Through::Archived))
                .into());
            }
            self.enter(Phase::Tidying)?;
        }
        drop(lock);
        let landing = self.landing()?.clone();
        match async {
            project
                .remember(
                    &project
                        .archived_plan(&id, &landing)
                        .map_err(|error| format!("{error:#}"))?,
                )
                .await
        }
        .await
        {
            Ok(memories) => self.landing()?.memories = memories,
            Err(error) => self.warn(format!(
                "the change's decisions were not remembered: {error}"
            )),
        }
        self.remove_workspaces(
            &landing.content,
            &project.state("recovery/after-land").join(&id),
        )
        .await?;
        self.state.status = Status::Archived;
        self.audit(
            "landed",
            json!({"archive": landing.archive, "usage": project.account(&id)?.total()}),
        )?;
        self.enter(Phase::Landed)?;
        Ok(self.landed())
    }

    fn landed(&self) -> Next {
        let next = Next::new(
            Action::Done,
            Reason::Reached,
            "The change has landed and is archived. Its diff is in the checkout, uncommitted. Deliver it only if the user asks.",
        );
        let Some(landing) = &self.state.landing else {
            return next;
        };
        let handoffs = self
            .project
            .archived_plan(&self.id, landing)
            .map(|it| it.handoffs)
            .unwrap_or_default();
        let open = handoffs
            .iter()
            .filter(|it| !self.state.finished_handoffs.contains(&*it.id));
        let open = Vec::from_iter(open.map(|it| json!({"id": it.id, "owner": self.project.owner_of(it), "operation": it.operation})));
        let mut repositories = Vec::from_iter(
            landing
                .entries
                .iter()
                .filter(|it| !it.path.starts_with("openspec/"))
                .map(|it| &it.repository),
        );
        repositories.dedup();
        next.with("archive", &landing.archive)
            .with("repositories", repositories)
            .with("handoffs", open)
            .resumed_by(format!("foundation deliver advance {}", self.id))
    }
}

fn write_all(journal: &Journal<impl Fn(&str) -> anyhow::Result<PathBuf>>) -> anyhow::Result<()> {
    let check = |sides: &[Side]| match journal.strays(sides)?.first() {
        Some(path) => Err(anyhow::anyhow!(
            "{} was edited meanwhile; that edit is kept",
            path.display()
        )),
        None => Ok(()),
    };
    check(&[Side::Before, Side::After])?;
    journal.turn_to(Side::After)?;
    check(&[Side::After])
}
