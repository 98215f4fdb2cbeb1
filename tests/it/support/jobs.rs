//! Taking a group's events, and waiting for the group.

use bailiwick::ops::{GroupControl, Parked};
use bailiwick::*;

use super::{eventually, soon, until};

pub async fn next<E>(consumer: &Consumer<E>) -> Delivery<E> {
    soon(consumer.next()).await.unwrap().unwrap()
}

/// The next delivery, which must be of this position.
pub async fn expect<E>(consumer: &Consumer<E>, position: u64) -> Delivery<E> {
    let delivery = next(consumer).await;
    assert_eq!(delivery.recorded().position().0, position);
    delivery
}

/// Waits until exactly this many events are parked.
pub async fn parked(control: &GroupControl, count: usize) -> Vec<Parked> {
    let list = async || control.parked(None, count + 1).await.unwrap();
    eventually(async || Some(list().await).filter(|parked| parked.len() == count)).await
}

/// Waits until the group has nothing to do.
pub async fn done(control: &GroupControl) {
    let is_idle = |status: ops::GroupStatus| status.lag == 0 && status.pending == 0;
    until(async || is_idle(control.status().await.unwrap())).await;
}
