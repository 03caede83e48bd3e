use std::sync::{Arc, Mutex};

use foundation_actors::Tree;
use foundation_actors::ledger::{Books, Declined, Ledger};
use tokio::time::{Duration, sleep};

/// Holds what is left. A claim of 0 hangs, and one of 99 panics.
struct Purse(Arc<Mutex<u32>>);

impl Books for Purse {
    type Claim = u32;
    type Receipt = u32;
    type Usage = u32;

    async fn reserve(&self, claim: u32) -> Result<Option<u32>, String> {
        assert_ne!(claim, 99);
        if claim == 0 {
            std::future::pending::<()>().await;
        }
        let mut left = self.0.lock().unwrap();
        let granted = left.checked_sub(claim);
        *left = granted.unwrap_or(*left);
        Ok(granted.map(|_| claim))
    }

    async fn settle(&self, reserved: u32, used: u32) -> Result<(), String> {
        *self.0.lock().unwrap() += reserved - used;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_granted_unless_the_store_says_so_and_a_restart_forgets_nothing() {
    let (tree, left) = (Tree::start().await.unwrap(), Arc::new(Mutex::new(10)));
    let ledger = Ledger::start(&tree, Purse(left.clone())).await;
    let receipt = ledger.reserve(8).await.unwrap();
    assert!(matches!(ledger.reserve(0).await, Err(Declined::Unknown(_))));
    assert!(matches!(
        ledger.reserve(99).await,
        Err(Declined::Refused(_))
    ));
    sleep(Duration::from_secs(1)).await;

    assert_eq!(ledger.reserve(3).await, Err(Declined::Spent));
    ledger.settle(receipt, 5).await;
    assert_eq!(ledger.reserve(3).await, Ok(3));
    assert_eq!(*left.lock().unwrap(), 2);
}
