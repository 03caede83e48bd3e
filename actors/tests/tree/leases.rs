use std::sync::{Arc, Mutex};

use foundation_actors::Tree;
use foundation_actors::leases::{Claim, Denied, Request, Store, Table, Tracker};
use proptest::prelude::*;
use tokio::time::{Duration, Instant, sleep};

const TERM: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Shared(Arc<Mutex<Table>>, Instant);

impl Store for Shared {
    fn transact<T>(&self, edit: impl FnOnce(&mut Table, Duration) -> T) -> Result<T, String> {
        Ok(edit(&mut self.0.lock().unwrap(), self.1.elapsed()))
    }
}

fn claim(key: &str, holder: &str, scopes: &[&str]) -> Claim {
    Claim {
        key: key.into(),
        holder: holder.into(),
        scopes: scopes.iter().map(|it| it.to_string()).collect(),
        term: TERM,
        limit: Some(2),
    }
}

#[tokio::test(start_paused = true)]
async fn scopes_come_together_and_a_late_holder_is_fenced() {
    let (tree, store) = (
        Tree::start().await.unwrap(),
        Shared(Arc::default(), Instant::now()),
    );
    let tracker = Tracker::start(&tree).await;
    let first = tracker
        .grant(&store, claim("a", "ann", &["x"]))
        .await
        .unwrap();
    assert!(matches!(
        tracker.grant(&store, claim("b", "bo", &["y", "x"])).await,
        Err(Denied::Scope { .. })
    ));
    tracker
        .grant(&store, claim("c", "cy", &["y"]))
        .await
        .unwrap();
    assert_eq!(
        tracker.grant(&store, claim("d", "di", &[])).await,
        Err(Denied::Full(2))
    );

    tracker
        .keep(&store, first.generation, TERM, sleep(TERM * 5))
        .await
        .unwrap();
    assert!(matches!(
        tracker.grant(&store, claim("a", "bo", &[])).await,
        Err(Denied::Held(_))
    ));

    sleep(TERM).await;
    let second = tracker
        .grant(&store, claim("a", "bo", &["x"]))
        .await
        .unwrap();
    assert_eq!(
        tracker.keep(&store, first.generation, TERM, async {}).await,
        Err(Denied::Fenced)
    );
    assert_eq!(
        tracker
            .ask(
                &store,
                Request::Release {
                    generation: first.generation
                }
            )
            .await,
        Err(Denied::Fenced)
    );
    assert_eq!(tracker.ask(&store, Request::List).await, Ok(vec![second]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn live_leases_never_share_a_key_or_scope_nor_pass_the_limit(
        calls in prop::collection::vec((0..3, "[a-d]", "[mn]", "[x-z]", 0..8u64, 0..40u64), 0..40),
    ) {
        let (mut table, mut now) = (Table::default(), Duration::ZERO);
        for (kind, key, holder, scope, generation, pause) in calls {
            now += Duration::from_secs(pause);
            let request = match kind {
                0 => Request::Renew { generation, term: TERM },
                1 => Request::Release { generation },
                _ => Request::Grant(claim(&key, &holder, &[&scope])),
            };
            let _ = table.apply(request, now);
            match &table.apply(Request::List, now).unwrap()[..] {
                [a, b] => prop_assert!(a.key != b.key && a.scopes != b.scopes && a.generation != b.generation),
                live => prop_assert!(live.len() < 2),
            }
        }
    }
}
