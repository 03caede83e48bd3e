//! One search: asks every provider, reads the pages, and picks passages from them.

use std::sync::Arc;

use foundation_actors::crew::Heartbeat;
use futures_util::future::{join, join_all};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Job;
use super::notebook::Place;
use crate::auth::Grants;
use crate::config::{DigestPolicy, Setting};
use crate::crypto::sha256_hex;
use crate::memory::atom::View;
use crate::memory::fields::Query as MemoryQuery;
use crate::memory::search::Search;
use crate::providers::pages::{self, Page};
use crate::providers::search::{Engine, Extraction, Hit, Query, Setback};
use crate::research::audit;
use crate::research::extract::web_url;
use crate::research::passages::{self, Passage};
use crate::research::quality::Quality;
use crate::research::sources::{Origin, Source};
use crate::text::canonical;
use crate::text::size::prefix;

/// A search gives a model at most this many snippets' worth of text.
const SNIPPETS_PER_SEARCH: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Gathered {
    pub passages: Vec<Passage>,
    pub digested: Vec<usize>,
    /// Pages that could not be read.
    unread: Vec<String>,
}

/// A new page gets its number later, in the order of the search's results.
enum Read {
    Known(Arc<Source>),
    New(Box<Hit>, Page, Origin),
}

impl Job {
    /// Fails if there is nothing to read and some provider failed.
    pub(super) async fn gather(
        &self,
        beat: &Heartbeat,
        place: Place,
        query: &str,
    ) -> Result<Gathered, String> {
        beat.beat(self.request().search_timeout.0);
        let searches = join_all(
            self.research
                .engines
                .iter()
                .map(|engine| self.search(engine, query)),
        );
        let (searched, local) = join(
            searches,
            self.research
                .folders
                .search(query, self.request().max_sources),
        )
        .await;
        let (mut hits, mut setbacks) = (Vec::new(), Vec::new());
        for (engine, result) in self.research.engines.iter().zip(searched) {
            match result {
                Ok(found) => hits.extend(found),
                Err(Setback::Throttled(why)) => setbacks.push(format!(
                    "Searching {} was throttled: {why}",
                    engine.provider.show()
                )),
                Err(Setback::Failed(why)) => setbacks.push(format!(
                    "Searching {} failed: {why}",
                    engine.provider.show()
                )),
            }
        }
        let local = local
            .inspect_err(|why| setbacks.push(format!("Searching the folders failed: {why}")))
            .unwrap_or_default();
        setbacks
            .iter()
            .for_each(|setback| self.warn(setback.clone()));
        if hits.is_empty() && local.is_empty() && !setbacks.is_empty() {
            return Err(setbacks.join("; "));
        }
        beat.beat(std::time::Duration::from_secs(120));
        let key = sha256_hex(format!(
            "{place:?}{query}{:?}",
            hits.iter().map(|it| &it.url).collect::<Vec<_>>()
        ));
        let gathered = self
            .step(&key, self.read(place, query, hits, local))
            .await
            .inspect_err(|why| self.warn(why.clone()))?;
        gathered
            .unread
            .iter()
            .for_each(|unread| self.warn(unread.clone()));
        Ok(gathered)
    }

    async fn search(&self, engine: &Engine, text: &str) -> Result<Vec<Hit>, Setback> {
        let (request, provider) = (self.request(), engine.provider.show());
        let search = async {
            let (query, limit) = (
                Query {
                    text,
                    results: request.max_sources,
                    wants_content: request.follow_links,
                },
                request.search_timeout.0,
            );
            let found =
                tokio::time::timeout(limit, engine.search(&query, limit.mul_f32(0.75))).await;
            let found =
                found.unwrap_or_else(|_| Err(Setback::Failed(format!("no answer in {limit:?}"))));
            self.audit("gathering_provider_result", json!({"provider": provider, "sources_added": found.as_ref().map_or(0, Vec::len), "error": found.as_ref().err()}));
            found
        };
        self.step(&sha256_hex(format!("search {provider} {text}")), search)
            .await
    }

    async fn read(
        &self,
        place: Place,
        query: &str,
        hits: Vec<Hit>,
        local: Vec<(Hit, Page)>,
    ) -> Result<Gathered, String> {
        let (mut sources, mut unread) = (Vec::new(), Vec::new());
        for read in join_all(hits.into_iter().map(|hit| self.source_of(hit))).await {
            match read {
                Ok(Read::Known(source)) => sources.push(source),
                Ok(Read::New(hit, page, origin)) => sources.push(self.shelve(*hit, page, origin)),
                Err(why) => unread.push(why),
            }
        }
        sources.extend(
            local
                .into_iter()
                .map(|(hit, page)| self.shelve(hit, page, Origin::Folder)),
        );
        sources.sort_by_key(|it| it.details.number);
        sources.dedup_by_key(|it| it.details.number);
        if sources.is_empty() && !unread.is_empty() {
            return Err(unread.join("; "));
        }
        Ok(Gathered {
            unread,
            ..self.pick(place, query, sources).await
        })
    }

    fn shelve(&self, hit: Hit, page: Page, origin: Origin) -> Arc<Source> {
        let config = &self.research.config;
        let source =
            self.notebook()
                .library
                .add(hit, page, origin, config.research.deep_research_mode);
        if config.research.deep_research_archive_content && origin != Origin::Memory {
            let _ = audit::archive(config, &source)
                .inspect_err(|error| self.warn(format!("A source was not archived: {error:#}")));
        }
        source
    }

    async fn source_of(&self, mut hit: Hit) -> Result<Read, String> {
        let url = web_url(&hit.url).ok_or("A search gave an address that is not a web page's")?;
        hit.url = url.to_string();
        if let Some(known) = self.notebook().library.known(&hit) {
            return Ok(Read::Known(known));
        }
        let (page, origin) = self.page_of(&mut hit, &url).await?;
        Ok(Read::New(Box::new(hit), page, origin))
    }

    /// The text that the search gave, or else Tavily's extract, or else the page itself.
    async fn page_of(&self, hit: &mut Hit, url: &url::Url) -> Result<(Page, Origin), String> {
        let follows_links = self.request().follow_links;
        let given = hit
            .content
            .take()
            .or_else(|| (!follows_links).then(|| hit.snippet.clone()));
        if let Some(markup) = given
            && let Ok(text) = pages::compute(move || canonical::of_markup(&markup)).await
            && !text.is_empty()
        {
            return Ok((Page::of_text(text, false), Origin::Provider));
        }
        if !follows_links {
            return Err(format!(
                "{url} was not read: the search showed nothing of it"
            ));
        }
        if let Some(extracted) = self.extracted(url).await {
            hit.images.extend(extracted.images);
            let text = canonical::of_markup(&extracted.content.unwrap_or_default());
            return Ok((Page::of_text(text, false), Origin::Provider));
        }
        let page = self
            .research
            .read_page(url, self.settings().deep_research_digest_fetch_pdfs)
            .await;
        Ok((
            page.map_err(|why| format!("{url} was not read: {why}"))?,
            Origin::Fetched,
        ))
    }

    /// The page from Tavily, while the job's allowance for that lasts.
    async fn extracted(&self, url: &url::Url) -> Option<Hit> {
        let settings = self.settings();
        let tavily = self.research.tavily().filter(|_| {
            settings.tavily_extract_in_deep_research && !self.research.fetcher.looks_private(url)
        })?;
        {
            let mut notebook = self.notebook();
            notebook.extracted = Some(notebook.extracted + 1)
                .filter(|count| *count <= settings.tavily_extract_max_urls)?;
        }
        let (depth, include_images) = (
            settings.tavily_extract_depth,
            settings.tavily_extract_include_images,
        );
        let done = tavily
            .extract(&Extraction {
                urls: &[url.to_string()],
                depth,
                include_images,
                as_markdown: false,
                focus: None,
            })
            .await;
        self.audit(
            "extract_followup_complete",
            json!({"url": url.as_str(), "error": done.as_ref().err()}),
        );
        done.ok()?.pages.pop().filter(|it| {
            it.content
                .as_ref()
                .is_some_and(|text| !text.trim().is_empty())
        })
    }

    async fn pick(&self, place: Place, query: &str, sources: Vec<Arc<Source>>) -> Gathered {
        let settings = self.settings();
        let is_digested = |source: &Source| match settings.deep_research_digest_policy {
            DigestPolicy::Off => false,
            DigestPolicy::Auto => {
                source.text.len() >= settings.deep_research_digest_min_chars
                    && source.details.quality != Quality::Low
            }
            DigestPolicy::Always | DigestPolicy::Proactive => true,
        };
        let (seen, digested): (Vec<Passage>, Vec<usize>) = {
            let mut notebook = self.notebook();
            let earlier = notebook
                .passages
                .iter()
                .filter(|(at, _)| at.0 < place.0 || (at.0, at.1) == (place.0, place.1));
            let seen = earlier.flat_map(|(_, passages)| passages.clone()).collect();
            let room = settings
                .deep_research_digest_max_sources
                .saturating_sub(notebook.digested_in_iteration);
            let digested: Vec<usize> = sources
                .iter()
                .filter(|it| is_digested(it))
                .map(|it| it.details.number)
                .take(room)
                .collect();
            notebook.digested_in_iteration += digested.len();
            (seen, digested)
        };
        let (length, per_source) = (
            settings.deep_research_digest_evidence_max_chars,
            settings.deep_research_digest_max_evidence_snippets,
        );
        let (asked, all, old) = (query.to_owned(), sources.clone(), seen.clone());
        let mut candidates =
            pages::compute(move || passages::candidates(&all, &asked, length, &old))
                .await
                .unwrap_or_default();
        passages::weigh_meaning(&self.research.memory, query, &mut candidates).await;
        let most = settings.deep_research_max_prompt_chars;
        let mut chosen = passages::choose(
            &candidates,
            per_source,
            most.min(SNIPPETS_PER_SEARCH * length.max(400)),
        );
        // A source that is not digested goes whole, as far as there is room. Only a model reads that much.
        let room = match settings.deep_research_digest_policy {
            DigestPolicy::Off => most / sources.len().max(1),
            _ => settings
                .deep_research_digest_min_chars
                .min(most / sources.len().max(1)),
        };
        let whole = sources.iter().filter(|it| {
            !digested.contains(&it.details.number)
                && seen.iter().all(|old| old.source != it.details.number)
        });
        chosen.extend(whole.map(|it| Passage {
            source: it.details.number,
            span: 0..prefix(&it.text, room).len(),
            score: 0.0,
        }));
        Gathered {
            passages: chosen,
            digested,
            unread: Vec::new(),
        }
    }

    /// What the job's namespace holds on the question.
    pub(super) async fn recall(&self) -> Result<Vec<Passage>, String> {
        let Some(namespace) = self.request().namespace.clone() else {
            return Ok(Vec::new());
        };
        let search = async {
            let query = MemoryQuery::new(prefix(&self.request().query, 2000))?;
            let found = self
                .research
                .memory
                .search(&Grants::owner(), Search::new(query, Some(namespace)), true)
                .await
                .map_err(|error| error.to_string())?;
            let passages = found
                .results
                .into_iter()
                .take(self.request().max_sources)
                .filter_map(|found| {
                    let View::Detailed(atom) = found.atom else {
                        return None;
                    };
                    let title = format!("Memory {} in {}", atom.id, atom.namespace);
                    let hit = Hit {
                        url: format!("memory:{}", atom.id),
                        title,
                        ..Hit::default()
                    };
                    let source = self.shelve(
                        hit,
                        Page::of_text(canonical::of_plain(&atom.content), false),
                        Origin::Memory,
                    );
                    Some(Passage {
                        source: source.details.number,
                        span: 0..prefix(&source.text, 1500).len(),
                        score: 1.0,
                    })
                });
            Ok(passages.collect())
        };
        self.step("memory", search).await
    }
}
