//! These need Chromium, so they run only with `--ignored`.

use super::chromium::{Browser, ENTER};
use super::*;
use crate::research;

const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

#[tokio::test]
#[ignore = "needs Chromium"]
async fn by_keyboard_alone_a_person_signs_in_searches_edits_forgets_and_restores() {
    let home = Home::new();
    let (server, browser) = (home.serve(&[]).await, Browser::start().await);
    let id = server
        .create(json!({"content": "The kiln fires on Friday"}))
        .await;
    server
        .create(json!({"content": "Clay arrives on Monday"}))
        .await;
    browser.open(&server.at("/")).await;
    browser.wait_for("h1", "Sign in").await;
    browser
        .open(&link(&home, &server, &["--print"], &[]).await)
        .await;
    browser.wait_for("#results", "2 memories").await;

    browser.tab_to("[name=q]").await;
    browser.press("kiln").await;
    browser.wait_for(".score", "words").await;
    browser.wait_for("#announcer", "1 best match").await;
    browser.tab_to("a.text").await;
    browser.press(ENTER).await;
    browser.wait_for("#content", "Friday").await;

    browser.tab_to("#edit summary").await;
    browser.press(ENTER).await;
    browser.tab_to("[name=content]").await;
    browser.press("Note: ").await;
    browser.tab_to("#edit button").await;
    browser.press(ENTER).await;
    browser
        .wait_for("#history", "Was: The kiln fires on Friday")
        .await;
    assert_eq!(
        atom(&server, &id).await["content"],
        "Note: The kiln fires on Friday"
    );

    for (button, told, status) in [
        ("#forget", "Forgotten", "archived"),
        ("#restore", "Restored", "active"),
    ] {
        browser.tab_to(button).await;
        browser.press(ENTER).await;
        browser.wait_for("#history", told).await;
        assert_eq!(atom(&server, &id).await["status"], status);
    }
    browser.click(".session button").await;
    browser.wait_for("h1", "Sign in").await;
    browser.tab_to("[name=key]").await;
    browser.press(&format!("{READ_ONLY_KEY}{ENTER}")).await;
    browser.wait_for(".session", "read-only").await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_report_appears_live_and_each_citation_opens_its_quote() {
    let (_stand_in, home) = research::with_model("").await;
    let (server, browser) = (
        home.serve_as(&["serve", "--no-auth"], &[]).await,
        Browser::start().await,
    );
    browser.become_a_phone().await;
    browser.open(&server.at("/console/research")).await;
    browser.click("[name=query]").await;
    browser.press("tidal barrages").await;
    browser.click("[name=rounds]").await;
    browser.press(&format!("1{ENTER}")).await;
    browser.wait_for("#report", "litres").await;
    assert_eq!(browser.value(FITS).await, true);
    let first = "#report a[href*=finding]";
    let claim = text(
        &browser
            .value(&format!(
                "document.querySelector('{first}').previousSibling.textContent.trim()"
            ))
            .await,
    );
    browser.click(first).await;
    browser.wait_for("mark", &claim).await;
    let is_in_view = "(({top, bottom}) => top >= 0 && bottom <= innerHeight)(document.querySelector('mark').getBoundingClientRect())";
    eventually("the quote is in view", async || {
        browser.value(is_in_view).await == true
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn markup_shows_as_text_and_every_page_fits_a_phone() {
    let (_stand_in, home) = research::with_model("").await;
    let (server, browser) = (
        home.serve_as(&["serve", "--no-auth"], &[]).await,
        Browser::start().await,
    );
    let content = format!("{MARKUP} {}", "w".repeat(200));
    let id = server.create(json!({"content": content, "namespace": MARKUP, "tags": ["<script>"], "source": {"<b>": MARKUP}})).await;
    server
        .call("atom_feedback", json!({"atomID": id, "signal": -1}))
        .await;
    let job = research::begin(&server, json!({"query": MARKUP})).await;
    research::ended(&server, &job).await;
    browser.become_a_phone().await;
    for path in [
        "",
        "?q=onerror",
        &format!("/memory/{id}"),
        "/review",
        "/research",
        &format!("/research/{}", text(&job)),
    ] {
        browser.open(&server.at(&format!("/console{path}"))).await;
        browser.wait_for("main", MARKUP).await;
        assert_eq!(
            browser
                .value(
                    "document.querySelectorAll('main :is(img, script, [href^=javascript])').length"
                )
                .await,
            0,
            "{path}"
        );
        assert_eq!(browser.value(FITS).await, true, "{path}");
    }
}
