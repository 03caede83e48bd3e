//! Jobs that are killed, cancelled, throttled or out of time.

use nix::sys::signal::Signal;

use super::*;

#[tokio::test]
async fn another_process_finishes_a_job_and_repeats_only_the_call_in_flight() {
    let (stand_in, home) = with_model("per_provider_rate_limits = { tavily = 0 }").await;
    let survivor = home.serve(&[]).await;
    // One topic makes six calls in a row: plan, search, read, analyse, write and judge.
    for (step, signal) in (1..=6).zip([Signal::SIGKILL, Signal::SIGTERM].into_iter().cycle()) {
        let mut doomed = home.serve(&[]).await;
        let before = stand_in.script().calls();
        stand_in.script().hangs_at = Some(before + step);
        let id = begin(
            &doomed,
            json!({"query": format!("springs{step}"), "max_sub_queries": 1}),
        )
        .await;
        eventually("the call is in flight", async || {
            stand_in.script().calls() == before + step
        })
        .await;
        doomed.process.end(signal).await;
        let (status, report) = outcome(&survivor, &id).await;
        assert_eq!(
            [&status["task_status"], &report["kind"]],
            ["completed", "report"],
            "{status}"
        );
        assert_eq!(
            stand_in.script().calls() - before,
            7,
            "killed at step {step}"
        );
    }
}

#[tokio::test]
async fn a_stopping_server_answers_those_who_wait_for_a_job() {
    let (stand_in, home) = with_model("").await;
    let mut server = home.serve(&[("METRICS_ENABLED", "true")]).await;
    let client = server.with_key(ADMIN_KEY);
    stand_in.script().hangs_at = Some(1);
    let id = begin(&client, json!({"query": "wells"})).await;
    let stop = async {
        eventually("the caller waits", async || {
            let scrape = client.web.get(client.at("/metrics")).bearer_auth(ADMIN_KEY);
            let metrics = scrape.send().await.unwrap().text().await.unwrap();
            metrics.contains("foundation_http_requests_in_flight 1")
        })
        .await;
        server.process.end(Signal::SIGTERM).await
    };
    let (status, has_succeeded) = tokio::join!(ended(&client, &id), stop);
    assert!(has_succeeded);
    assert_eq!(status["task_status"], "running");
}

#[tokio::test]
async fn a_job_that_is_cancelled_or_out_of_time_can_be_continued() {
    let (stand_in, home) = with_model("").await;
    let server = home.serve(&[]).await;
    stand_in.script().hangs_at = Some(4);
    let (status, report) = research(
        &server,
        json!({"query": "wells", "max_sub_queries": 1, "task_timeout": 3}),
    )
    .await;
    assert_eq!(
        json!([
            status["is_timed_out"],
            status["effective_timeout"],
            report["is_partial"]
        ]),
        json!([true, 3.0, true])
    );
    assert_has(text(&report["report"]), "**Partial:**");
    assert_has(text(&report["report"]), "litres");

    let step = async |id: &Value, step: &str| {
        data(
            &server,
            "deep-research",
            json!({"deep_research_action": step, "research_id": id, "task_timeout": 0}),
        )
        .await
    };
    assert_eq!(
        step(&status["research_id"], "continue").await["status"],
        "started"
    );
    assert_eq!(
        outcome(&server, &status["research_id"]).await.1["is_partial"],
        false
    );
    assert_eq!(stand_in.script().searches.len(), 1);

    let next = stand_in.script().calls() + 1;
    stand_in.script().hangs_at = Some(next);
    let id = begin(&server, json!({"query": "cisterns"})).await;
    eventually("the plan is asked for", async || {
        stand_in.script().calls() == next
    })
    .await;
    assert_eq!(step(&id, "cancel").await["cancelled"], true);
    assert_eq!(
        envelope(&server, "deep-research-report", json!({"research_id": id})).await["data"]["error_code"],
        "NOT_FOUND"
    );
    step(&id, "resume").await;
    assert_eq!(ended(&server, &id).await["task_status"], "completed");
}

#[tokio::test]
async fn one_topics_failure_spares_the_job_and_throttling_is_named() {
    let (stand_in, home) = with_model("").await;
    let server = home.serve(&[]).await;
    stand_in.script().refusal = Some(("cost".to_owned(), 400.try_into().unwrap()));
    let (status, report) = research(&server, json!({"query": "wells"})).await;
    assert_eq!(
        json!([
            status["task_status"],
            status["sub_queries_failed"],
            report["kind"]
        ]),
        json!(["completed", 1, "report"])
    );

    stand_in.script().refusal = Some((String::new(), 432.try_into().unwrap()));
    let (status, report) = research(&server, json!({"query": "cisterns"})).await;
    assert_has(text(&status["failure_error"]), "throttled");
    assert_has(text(&report["report"]), "throttled");
    stand_in.script().refusal = None;
    data(
        &server,
        "deep-research",
        json!({"deep_research_action": "continue", "research_id": status["research_id"]}),
    )
    .await;
    assert_eq!(
        outcome(&server, &status["research_id"]).await.1["kind"],
        "report"
    );

    stand_in.script().refusal = Some((String::new(), 432.try_into().unwrap()));
    let before = stand_in.script().searches.len();
    for number in 0..5 {
        research(
            &server,
            json!({"query": format!("dams{number}"), "max_concurrent": 1}),
        )
        .await;
    }
    assert_eq!(
        stand_in.script().searches.len() - before,
        5,
        "the circuit opens after five failures"
    );
}

#[tokio::test]
async fn pages_that_cannot_be_read_are_not_called_no_results() {
    let (stand_in, home) = with_model("").await;
    stand_in.script().listed.push("absent".to_owned());
    let (status, report) = research(&*home.serve(&[]).await, json!({"query": "wells"})).await;
    assert_has(text(&status["failure_error"]), "it answered 404");
    assert_lacks(text(&report["report"]), "Nothing was found");
}

#[tokio::test]
async fn a_job_stops_calling_models_at_its_ceiling() {
    let (stand_in, home) = with_model("deep_research_max_tokens = 600").await;
    let (status, report) = research(&*home.serve(&[]).await, json!({"query": "wells"})).await;
    assert_has(text(&status["failure_error"]), "deep_research_max_tokens");
    assert_eq!(
        (stand_in.script().prompts.len(), &report["kind"]),
        (1, &json!("evidence_brief"))
    );
}
