//! Searches the folders that the operator lists. The index is kept until a file changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use tokio::sync::Mutex;

use crate::memory::text_index::TextIndex;
use crate::providers::fetch::{Fetched, Unfetched};
use crate::providers::pages::{self, Page};
use crate::providers::search::Hit;
use crate::text::canonical::snippets;

const MOST_FILES: usize = 20_000;
const SNIPPET: usize = 600;

type Stamp = (PathBuf, SystemTime);

pub struct Folders {
    roots: Vec<PathBuf>,
    shelf: Mutex<Arc<Shelf>>,
}

#[derive(Default)]
struct Shelf {
    /// None for a file that could not be read.
    files: Vec<(Stamp, Option<Arc<Page>>)>,
    index: TextIndex,
    /// The file of each text in the index.
    owners: Vec<usize>,
}

fn content_type(path: &Path) -> Option<&'static str> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "html" | "htm" => Some("text/html"),
        "md" | "markdown" | "txt" | "rst" | "adoc" | "org" | "csv" => Some("text/plain"),
        "pdf" => Some("application/pdf"),
        _ => None,
    }
}

pub async fn read_file(path: &Path) -> Result<Page, Unfetched> {
    let bytes = tokio::fs::read(path)
        .await
        .map_err(|error| Unfetched::Unreadable(error.to_string()))?;
    pages::read(Fetched {
        content_type: content_type(path).unwrap_or_default().to_owned(),
        bytes,
    })
    .await
}

/// Links are not followed, so nothing outside the folders is read.
fn list(roots: &[PathBuf]) -> Result<Vec<Stamp>, String> {
    let mut stamps = Vec::new();
    for root in roots {
        let root = root
            .canonicalize()
            .map_err(|error| format!("{}: {error}", root.display()))?;
        let walk = walkdir::WalkDir::new(root).sort_by_file_name().into_iter();
        let visible = walk.filter_entry(|it| {
            it.depth() == 0 || !crate::files::is_hidden(&it.file_name().to_string_lossy())
        });
        let readable = visible
            .flatten()
            .filter(|it| it.file_type().is_file() && content_type(it.path()).is_some());
        let stamped = readable.filter_map(|it| {
            let modified = it
                .metadata()
                .ok()
                .filter(|about| about.len() <= pages::MOST_BYTES as u64)?
                .modified()
                .ok()?;
            Some((it.into_path(), modified))
        });
        stamps.extend(stamped.take(MOST_FILES + 1));
    }
    (stamps.len() <= MOST_FILES)
        .then_some(stamps)
        .ok_or_else(|| format!("the folders hold more than {MOST_FILES} documents"))
}

impl Folders {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self {
            roots,
            shelf: Mutex::default(),
        }
    }

    async fn current(&self) -> Result<Arc<Shelf>, String> {
        let (mut shelf, roots) = (self.shelf.lock().await, self.roots.clone());
        let stamps = tokio::task::spawn_blocking(move || list(&roots))
            .await
            .map_err(|error| error.to_string())??;
        if shelf.files.iter().map(|(stamp, _)| stamp).ne(&stamps) {
            let mut known: HashMap<Stamp, Option<Arc<Page>>> =
                shelf.files.iter().cloned().collect();
            let mut fresh = Shelf::default();
            for stamp in stamps {
                let page = match known.remove(&stamp) {
                    Some(page) => page,
                    None => read_file(&stamp.0).await.ok().map(Arc::new),
                };
                fresh.files.push((stamp, page));
            }
            *shelf = Arc::new(
                pages::compute(move || fresh.indexed())
                    .await
                    .map_err(|error| error.to_string())?,
            );
        }
        Ok(Arc::clone(&shelf))
    }

    pub async fn search(&self, query: &str, most: usize) -> Result<Vec<(Hit, Page)>, String> {
        if self.roots.is_empty() {
            return Ok(Vec::new());
        }
        let (shelf, mut seen) = (self.current().await?, HashSet::default());
        let files = shelf
            .index
            .best(query, None, 200)
            .into_iter()
            .map(|(place, _)| shelf.owners[place])
            .filter(|file| seen.insert(*file));
        let found = files.take(most).filter_map(|file| {
            let ((path, _), page) = &shelf.files[file];
            let page = Page::clone(page.as_ref()?);
            let title = page.title.clone().unwrap_or_else(|| {
                path.file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned()
            });
            Some((
                Hit {
                    url: url::Url::from_file_path(path).ok()?.into(),
                    title,
                    ..Hit::default()
                },
                page,
            ))
        });
        Ok(found.collect())
    }
}

impl Shelf {
    fn indexed(mut self) -> Self {
        for (file, page) in self
            .files
            .iter()
            .enumerate()
            .filter_map(|(file, (_, page))| Some((file, page.as_ref()?)))
        {
            for span in snippets(&page.text, SNIPPET) {
                self.index.push(&page.text[span], Some(file), None);
                self.owners.push(file);
            }
        }
        self
    }
}
