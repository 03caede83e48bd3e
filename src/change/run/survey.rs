//! What a change must show, given what it has really changed.

use super::{Run, Work};
use crate::change::answer::Reason;
use crate::change::digest;
use crate::change::evidence::{self, Binding};
use crate::change::git::{Edit, EditKind};
use crate::change::plan::documents::{Adapter, Provider};
use crate::change::plan::routing::ReviewTier;
use crate::change::plan::tasks::Task;
use crate::change::sandbox::Content;
use crate::change::state::Waiver;
use std::collections::BTreeMap;

/// One piece of evidence that the change needs.
pub struct Demand {
    pub name: String,
    pub capability: String,
    pub source: Source,
    pub binding: Binding,
}

pub enum Source {
    Provider(Box<Provider>),
    BaseRun,
    Quality,
    Review,
    Acceptance,
}

/// The workspace at one moment, and what it would take to prove it.
pub struct Survey {
    pub content: Content,
    /// By repository.
    pub edits: BTreeMap<String, Vec<Edit>>,
    pub demands: Vec<Demand>,
    /// A waiver holds only while this does.
    pub identity: String,
}

impl Demand {
    /// Its provider, if Foundation can run that itself.
    pub fn runnable(&self) -> Option<&Provider> {
        match &self.source {
            Source::Provider(provider) if provider.adapter != Adapter::External => Some(provider),
            _ => None,
        }
    }
}

impl Run<'_> {
    /// Also raises the route by what has really changed.
    pub async fn survey(&mut self, work: &mut Work) -> anyhow::Result<Survey> {
        let (content, mut edits) = (self.content(work).await?, BTreeMap::new());
        for (id, place) in &work.places {
            edits.insert(
                id.clone(),
                place
                    .checkout
                    .edits(&self.sandbox(id)?.base.tree, content.tree(id))
                    .await?,
            );
        }
        self.state.touched = edits
            .values()
            .flatten()
            .map(|it: &Edit| it.path.clone())
            .collect();
        work.route = self.project.route(&work.plan, &self.state);
        // No test can show what a deleted one would have caught.
        if edits
            .values()
            .flatten()
            .any(|it| it.kind == EditKind::Deleted && evidence::is_test_file(&it.path))
        {
            work.route.review = work.route.review.max(ReviewTier::Low);
        }

        let (plan, mut demands) = (&work.plan, Vec::new());
        for (name, provider) in plan
            .providers()
            .into_iter()
            .filter(|(_, it)| !(self.state.is_ci_excused && it.ci.is_some()))
        {
            demands.push(self.provider_demand(work, &content, name, provider).await?);
        }
        let own = |name: &str, capability: &str, source, how: String| Demand {
            name: name.to_owned(),
            capability: capability.to_owned(),
            source,
            binding: self.binding(work, &content, how, None),
        };
        let claims = |capability: &str| plan.capabilities().any(|it| it == capability);
        if plan.tasks.iter().any(Task::changes_behaviour) {
            let bases = Vec::from_iter(self.state.sandboxes.values().map(|it| &it.base.tree));
            let tests = Vec::from_iter(
                demands
                    .iter()
                    .filter(|it| it.capability == "test")
                    .map(|it| &it.binding.provider_fingerprint),
            );
            demands.push(own(
                evidence::BASE_RUN,
                evidence::BASE_RUN,
                Source::BaseRun,
                digest(&(bases, tests, &plan.tasks)),
            ));
        }
        for (name, capability, how) in self.project.quality_demands(work)? {
            demands.push(own(name, capability, Source::Quality, how));
        }
        if work.route.review != ReviewTier::None || claims("review") {
            demands.push(own(
                "review",
                "review",
                Source::Review,
                plan.content_digest(),
            ));
        }
        if claims("acceptance") {
            demands.push(own(
                "acceptance",
                "acceptance",
                Source::Acceptance,
                plan.content_digest(),
            ));
        }
        let identity = digest(&(
            &content,
            self.contract_fingerprint(work),
            plan.content_digest(),
        ));
        Ok(Survey {
            content,
            edits,
            demands,
            identity,
        })
    }

    pub fn waiver_for(&self, survey: &Survey, demand: &Demand) -> Option<&Waiver> {
        self.state
            .waivers
            .iter()
            .find(|it| it.capability == demand.capability && it.bound_to == survey.identity)
    }

    /// Each demand that has neither a valid pass nor a waiver, and why.
    pub fn unmet<'s>(&self, survey: &'s Survey) -> Vec<(&'s Demand, Reason)> {
        let required = survey
            .demands
            .iter()
            .filter(|it| self.waiver_for(survey, it).is_none());
        required
            .filter_map(|demand| Some((demand, self.valid_pass(demand).err()?)))
            .collect()
    }
}
