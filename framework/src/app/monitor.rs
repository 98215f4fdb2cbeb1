//! Samples how far behind everything is: for metrics, and for the console's plots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Status;
use crate::actor::Worker;
use crate::error::Result;
use crate::follow::{self, FollowerId};
use crate::log::Log;
use crate::projection::Projector;
use crate::real_time;
use crate::telemetry;

pub(crate) const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
/// Five minutes of samples are kept.
pub(crate) const SAMPLES: usize = 150;

#[derive(Clone)]
pub(crate) struct Monitor {
    pub(super) log: Arc<Log>,
    pub(super) projections: Vec<Projector>,
    /// All followers of this app.
    pub(super) registered: Arc<[FollowerId]>,
    pub(super) is_paused: bool,
    /// Oldest first.
    pub samples: Arc<Mutex<VecDeque<Status>>>,
}

impl Monitor {
    pub(super) async fn mark_retired(&self) -> Result<()> {
        follow::mark_retired(&*self.log.store, &self.log.node, &self.registered).await
    }
}

#[async_trait]
impl Worker for Monitor {
    async fn step(&mut self) {
        real_time::sleep(SAMPLE_PERIOD).await;
        self.log.trace_links.expire();
        // If the store cannot give a status, the health call reports why.
        let Ok(status) = self.status().await else { return };
        report(&status);
        let mut samples = self.samples.lock();
        samples.push_back(status);
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }
}

fn report(status: &Status) {
    telemetry::head_sampled(status.head);
    for projection in &status.projections {
        let is_failing = projection.error.is_some();
        telemetry::follower_sampled("projection", &projection.name, projection.lag, is_failing);
    }
    for handler in &status.handlers {
        telemetry::follower_sampled("handler", &handler.name, handler.lag, handler.error.is_some());
    }
    for group in &status.groups {
        telemetry::follower_sampled("group", &group.name, group.lag, group.error.is_some());
        telemetry::parked_sampled(&group.name, group.parked);
    }
}
