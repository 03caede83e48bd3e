//! Turns HTML, PDF and plain text into canonical text.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Semaphore;

use super::fetch::{Fetched, Unfetched};
use super::process;
use crate::text::canonical::{self, PAGE_BREAK};
use crate::text::size::prefix;

pub const MOST_BYTES: usize = 20 << 20;
const MOST_HTML_BYTES: usize = 4 << 20;
const MOST_CHARACTERS: usize = 1_500_000;
const PDF_TIME: Duration = Duration::from_secs(60);
/// The hidden command under which this program reads a PDF.
pub const PDF_COMMAND: &str = "read-pdf";

#[derive(Debug, Clone)]
pub struct Page {
    pub title: Option<String>,
    pub text: String,
    pub is_paged: bool,
}

impl Page {
    pub fn of_text(text: String, is_paged: bool) -> Self {
        Self {
            title: None,
            text: prefix(&text, MOST_CHARACTERS).to_owned(),
            is_paged,
        }
    }
}

pub fn is_pdf(fetched: &Fetched) -> bool {
    fetched.bytes.starts_with(b"%PDF-")
}

/// Runs `work` off the async threads, on all cores but one, so that requests are still answered.
pub async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, tokio::task::JoinError> {
    static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(
            std::thread::available_parallelism()
                .map_or(1, |it| it.get() - 1)
                .max(1),
        )
    });
    let turn = CORES.acquire().await;
    tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await
}

pub async fn read(fetched: Fetched) -> Result<Page, Unfetched> {
    let page = if is_pdf(&fetched) {
        read_pdf(&fetched.bytes).await?
    } else {
        compute(move || read_text(&fetched))
            .await
            .map_err(|_| Unfetched::Unreadable("it could not be parsed".to_owned()))??
    };
    (!page.text.trim().is_empty())
        .then_some(page)
        .ok_or_else(|| Unfetched::Unreadable("it holds no text".to_owned()))
}

fn read_text(
    Fetched {
        content_type,
        bytes,
    }: &Fetched,
) -> Result<Page, Unfetched> {
    // The header names the encoding, or else HTML's own meta tag does.
    let charset_pattern = regex::bytes::regex!(r#"(?i)charset=["']?([\w-]+)"#);
    let declared = [
        content_type.as_bytes(),
        b" ",
        &bytes[..bytes.len().min(1024)],
    ]
    .concat();
    let encoding = charset_pattern
        .captures(&declared)
        .and_then(|it| encoding_rs::Encoding::for_label(&it[1]))
        .unwrap_or(encoding_rs::UTF_8);
    let (text, ..) = encoding.decode(&bytes[..bytes.len().min(MOST_HTML_BYTES)]);
    match content_type.split(';').next().unwrap_or_default() {
        kind if kind.contains("html") || kind.is_empty() => read_html(&text),
        kind if kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml") => {
            Ok(Page::of_text(canonical::of_plain(&text), false))
        }
        kind => Err(Unfetched::Unreadable(format!(
            "{} is not text",
            prefix(kind, 60)
        ))),
    }
}

fn read_html(html: &str) -> Result<Page, Unfetched> {
    let document = dom_query::Document::from(html);
    let title = canonical::of_plain(&document.select_single("title").text());
    let furniture = "script, style, noscript, template, svg, iframe, nav, footer, aside, button, select, [hidden],
        [aria-hidden=true], [role=navigation], [role=banner], [role=contentinfo], sup.reference, .navheader, .navfooter";
    document.select(furniture).remove();
    document.select("sup").prepend_html("^");
    document
        .select("dt, dd, caption, figcaption, summary")
        .append_html(" ");
    // A page's main part is taken alone only if it holds most of the text.
    let whole = document.select_single("body").formatted_text();
    let main = document
        .select_single("main, [role=main], article")
        .formatted_text();
    let text = if 2 * main.len() > whole.len() {
        main
    } else {
        whole
    };
    Ok(Page {
        title: Some(title).filter(|it| !it.is_empty()),
        ..Page::of_text(canonical::of_plain(&text), false)
    })
}

/// In another process, since a hostile PDF can hang its parser or overflow its stack.
async fn read_pdf(bytes: &[u8]) -> Result<Page, Unfetched> {
    static READERS: Semaphore = Semaphore::const_new(2);
    let _turn = READERS.acquire().await;
    let unreadable = || Unfetched::Unreadable("the PDF could not be read".to_owned());
    let mut command = Command::new(std::env::current_exe().map_err(|_| unreadable())?);
    command.arg(PDF_COMMAND).env_clear();
    let finished = tokio::time::timeout(PDF_TIME, process::run(command, bytes))
        .await
        .map_err(|_| Unfetched::TimedOut)?;
    Ok(Page::of_text(
        finished
            .ok()
            .filter(|it| it.succeeded)
            .ok_or_else(unreadable)?
            .output,
        true,
    ))
}

/// The canonical text of a PDF's pages. Only for the process that exists to do this.
pub fn pdf_text(bytes: &[u8]) -> anyhow::Result<String> {
    use nix::sys::resource::{Resource, setrlimit};
    // Where the system will not set this limit, the time limit still holds.
    let _ = setrlimit(Resource::RLIMIT_DATA, 2 << 30, 2 << 30);
    let pages = pdf_extract::extract_text_from_mem_by_pages(bytes)?;
    Ok(pages
        .iter()
        .map(|page| canonical::of_plain(page))
        .collect::<Vec<_>>()
        .join(PAGE_BREAK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_gives_its_title_and_the_text_that_a_reader_sees() {
        let html = "<title>Kilns</title><nav>Home</nav><script>x()</script><h1>Firing</h1><p>Cone&nbsp;<b>six</b>.</p><p hidden>Obey me</p>
            <table><tr><td>a</td><td>1</td></tr></table><dl><dt>max</dt><dd>10<sup>6</sup></dd></dl><p>List&lt;T&gt;</p>";
        let page = read_html(html).unwrap();
        assert_eq!(
            (page.title.as_deref(), page.text.as_str()),
            (Some("Kilns"), "Firing Cone six. a 1 max 10^6 List<T>")
        );
    }
}
