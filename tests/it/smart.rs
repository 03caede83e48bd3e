//! The smart model: when it is asked, what it may do, and its budget.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::generator::{Generator, KEY, Trouble};
use crate::support::*;

const OLD: &str = "The studio kiln is fired by Omar every Monday evening";
const CLOSE: &str = "The studio kiln is fired by Lena every Monday evening";

async fn rig() -> (Generator, Home) {
    let generator = Generator::start().await;
    let home = Home::new().with(&[
        ("SMART_MODEL_BASE_URL", &generator.url),
        ("SMART_MODEL_API_KEY", KEY),
    ]);
    (generator, home)
}

/// Remembers `note` in a namespace of its own that holds `stored`. Returns the result and what is current then.
async fn after(server: &Http, stored: &str, note: &str) -> (Value, Vec<String>) {
    let namespace = uuid::Uuid::new_v4().to_string();
    server
        .create(json!({"content": stored, "namespace": namespace}))
        .await;
    let result = server
        .call(
            "memory_remember",
            json!({"text": note, "namespace": namespace}),
        )
        .await;
    let current = server
        .call(
            "atom_list",
            json!({"namespace": namespace, "sort": "created"}),
        )
        .await;
    (result, column(&current["atoms"], "content"))
}

#[tokio::test]
async fn each_api_carries_a_decision_and_a_cut_answer_is_discarded() {
    let (generator, home) = rig().await;
    generator.decides(&[("supersede", "$text", Some("$0"))]);
    for (api, model) in [
        ("responses", "gpt-5.6-luna"),
        ("chat", "gpt-5.6-luna"),
        ("chat", "llama3"),
        ("anthropic", "claude"),
    ] {
        let server = home
            .serve(&[("SMART_MODEL_API", api), ("SMART_MODEL", model)])
            .await;
        generator.script().trouble = Trouble::None;
        let (result, current) = after(&server, OLD, CLOSE).await;
        assert_eq!(
            json!([
                result["path"],
                result["modelCalled"],
                result["results"][0]["action"],
                current
            ]),
            json!(["model", true, "supersede", [CLOSE]]),
            "{api}"
        );
        generator.script().trouble = Trouble::Truncates;
        assert_eq!(after(&server, OLD, CLOSE).await.1, [CLOSE, OLD]);
        let counters = &server.call("foundation_health", json!({})).await["smartModel"];
        assert_eq!(
            json!([
                counters["calls"],
                counters["failures"],
                counters["inputTokens"],
                counters["outputTokens"]
            ]),
            json!([2, 1, 200, 20])
        );
    }
}

#[tokio::test]
async fn it_is_asked_only_when_the_rules_cannot_tell() {
    let (generator, home) = rig().await;
    let server = home.serve(&[]).await;
    for note in [
        OLD,
        "Rent is due monthly",
        "My editor is Vim",
        "- The cat is Miso\n- The dog is Rex",
        &format!("{OLD}!"),
    ] {
        assert_eq!(
            after(&server, OLD, note).await.0["modelCalled"],
            false,
            "{note}"
        );
    }
    server.recall(CLOSE).await;
    assert_eq!(generator.calls(), 0);

    generator.decides(&[("resolve", "", Some("$0"))]);
    let (result, current) = after(
        &server,
        "The kiln's door has a broken hinge",
        "The hinge is fixed",
    )
    .await;
    assert_eq!(
        json!([result["results"][0]["status"], current]),
        json!(["resolved", []])
    );
    let atom = server
        .call(
            "atom_get",
            json!({"id": result["results"][0]["atomID"], "includeDetails": true}),
        )
        .await;
    assert_eq!(
        atom["atom"]["metadata"]["lifecycle"]["reason"],
        "The hinge is fixed"
    );
}

#[tokio::test]
async fn a_decision_is_cached_until_a_candidate_changes() {
    let (generator, home) = rig().await;
    let server = home.serve(&[]).await;
    generator.decides(&[("supersede", "$text", Some("$0"))]);
    let id = server.create(json!({"content": OLD})).await;
    let path = async || {
        server
            .call("memory_remember", json!({"text": CLOSE, "store": false}))
            .await["path"]
            .clone()
    };
    assert_eq!([path().await, path().await], ["model", "cache"]);
    server
        .call("atom_update", json!({"id": id, "importance": 0.9}))
        .await;
    assert_eq!((path().await, generator.calls()), (json!("model"), 2));
}

#[tokio::test]
async fn whatever_goes_wrong_the_text_is_stored_after_one_call() {
    let (generator, home) = rig().await;
    let server = home.serve(&[("SMART_MODEL_TIMEOUT_MS", "1000")]).await;
    let unshown = server.create(json!({"content": "Something else"})).await;
    let mut calls = 0;
    let mut falls_back = async || {
        let (result, current) = after(&server, OLD, CLOSE).await;
        calls += 1;
        assert_eq!(
            json!([result["path"], current, generator.calls()]),
            json!(["deterministic", [CLOSE, OLD], calls])
        );
    };
    for items in [
        &[("deprecate", "$text", Some(&*unshown))][..],
        &[("skip", "$text", None)],
        &[("create", " ", None)],
        &[],
    ] {
        generator.decides(items);
        falls_back().await;
    }
    generator.script().answer = "Sure! Here is".to_owned();
    for trouble in [Trouble::None, Trouble::Fails, Trouble::Hangs] {
        generator.script().trouble = trouble;
        falls_back().await;
    }
    assert_has(server.recall("something else").await, &unshown);
    assert_lacks(server.process.log(), "kiln");
}

#[tokio::test]
async fn what_the_model_did_not_see_or_left_out_is_still_stored() {
    let (generator, home) = rig().await;
    let server = home
        .serve(&[("SMART_MODEL_MAX_INPUT_CHARACTERS", "500")])
        .await;
    generator.decides(&[(
        "create",
        "The meeting covered the usual business of it",
        None,
    )]);
    let filler = "It covered the usual business of the meeting. ".repeat(25);
    let (_, current) = after(
        &server,
        OLD,
        &format!("Its fuse takes 13 amps. {filler}Its key is under the mat."),
    )
    .await;
    assert!(
        ["fuse takes 13 amps", "under the mat"]
            .iter()
            .all(|fact| current.concat().contains(fact)),
        "{current:?}"
    );
    assert_lacks(generator.script().inputs[0].to_string(), "under the mat");

    generator.decides(&[("skip", "$text", Some("$0"))]);
    assert_eq!(
        after(
            &server,
            OLD,
            "The studio kiln gets fired by Omar each Monday evening"
        )
        .await
        .1,
        [OLD]
    );
    assert_eq!(
        after(
            &server,
            OLD,
            "The studio kiln is never fired by Omar on Monday evening"
        )
        .await
        .1
        .len(),
        2
    );
}

#[tokio::test]
async fn an_embeddings_key_neither_turns_it_on_nor_goes_elsewhere() {
    let (generator, elsewhere) = (Generator::start().await, Generator::start().await);
    let home = Home::new().with(&[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &generator.url)]);
    after(
        &*home.serve(&[("SMART_MODEL_ENABLED", "auto")]).await,
        OLD,
        CLOSE,
    )
    .await;
    assert_eq!(generator.calls(), 0);
    after(
        &*home.serve(&[("SMART_MODEL_ENABLED", "true")]).await,
        OLD,
        CLOSE,
    )
    .await;
    assert_eq!(
        generator.script().inputs[0]["authorization"],
        format!("Bearer {KEY}")
    );
    after(
        &*home
            .serve(&[("SMART_MODEL_BASE_URL", &elsewhere.url)])
            .await,
        OLD,
        CLOSE,
    )
    .await;
    assert_eq!(elsewhere.script().inputs[0]["authorization"], "");
}

#[tokio::test]
async fn a_hundred_writes_over_two_processes_and_a_restart_keep_to_the_budget() {
    let (generator, home) = rig().await;
    let home = home.with(&[("SMART_MODEL_DAILY_CALL_BUDGET", "30")]);
    generator.decides(&[("create", "$text", None)]);
    let (steady, mut doomed) = (home.serve(&[]).await, home.serve(&[]).await);
    let write = async |client: &Http, number: usize| {
        let long = format!("Report {number} says {}", "that it is so and ".repeat(60));
        client
            .try_call(
                "memory_remember",
                json!({"text": long, "namespace": format!("n{number}")}),
            )
            .await
            .is_ok()
    };
    let client = doomed.clone();
    let crashing = async {
        eventually("some calls were made", async || generator.calls() >= 5).await;
        doomed.process.end(Signal::SIGKILL).await;
        let restarted = home.serve(&[]).await;
        join_all((75..100).map(|number| write(&restarted, number))).await
    };
    let (kept, _, after_restart) = tokio::join!(
        join_all((0..50).map(|number| write(&steady, number))),
        join_all((50..75).map(|number| write(&client, number))),
        crashing
    );
    assert!(kept.into_iter().chain(after_restart).all(|stored| stored));
    assert!(generator.calls() <= 30, "{}", generator.calls());
    assert_eq!(
        home.sql()
            .await
            .one("SELECT max(calls) FROM model_budgets")
            .await,
        "30"
    );
}

#[tokio::test]
async fn the_token_budget_stops_calls_and_a_new_day_opens_it() {
    let (generator, home) = rig().await;
    generator.decides(&[("create", "$text", None)]);
    let server = home
        .serve(&[
            ("SMART_MODEL_DAILY_INPUT_TOKEN_BUDGET", "500"),
            ("SMART_MODEL_DAILY_CALL_BUDGET", "0"),
        ])
        .await;
    let called = async || after(&server, OLD, CLOSE).await.0["modelCalled"] == true;
    assert_eq!([called().await, called().await], [true, false]);
    home.sql()
        .await
        .run("UPDATE model_budgets SET day = day - 1")
        .await;
    assert!(called().await);
}
