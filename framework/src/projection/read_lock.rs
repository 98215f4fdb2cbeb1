//! Taking a read lock from a future that may never be polled again.
//!
//! tokio's lock is fair: it hands itself to a waiting future, polled or not. A caller who stopped
//! polling would then keep the projector out for ever. So a task of ours waits for the lock, and
//! takes it back if the caller does not collect it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Result};
use crate::real_time::sleep;

/// How long the lock is kept for a caller. One that has stopped polling delays the projector by
/// this much, once. One that is merely late has to wait for the lock again.
const COLLECTION_TIME: Duration = Duration::from_millis(20);

/// Waits for the lock. A caller's future must drop the guard before it awaits anything.
pub(super) async fn read_lock<T: Send + Sync + 'static>(
    lock: &Arc<RwLock<T>>,
    runtime: &Handle,
) -> Result<OwnedRwLockReadGuard<T>> {
    loop {
        if let Ok(guard) = lock.clone().try_read_owned() {
            return Ok(guard);
        }
        let slot = Arc::new(Mutex::new(None));
        let (sender, offered) = oneshot::channel();
        let _offer =
            AbortOnDropHandle::new(runtime.spawn(offer(lock.clone(), slot.clone(), sender)));
        offered.await.map_err(|_| Error::Closed)?;
        if let Some(guard) = slot.lock().take() {
            return Ok(guard);
        }
    }
}

async fn offer<T>(
    lock: Arc<RwLock<T>>,
    slot: Arc<Mutex<Option<OwnedRwLockReadGuard<T>>>>,
    offered: oneshot::Sender<()>,
) {
    let guard = lock.read_owned().await;
    *slot.lock() = Some(guard);
    let _ = offered.send(());
    sleep(COLLECTION_TIME).await;
    slot.lock().take();
}
