//! Samples how far behind everything is: for metrics, and for the console's plots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use metrics::gauge;
use parking_lot::Mutex;

use super::Status;
use crate::log::Log;
use crate::projection::RegisteredProjection;
use crate::worker::Worker;

pub(crate) const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
pub(crate) const SAMPLES: usize = 150;

#[derive(Clone)]
pub(crate) struct Monitor {
    pub(super) log: Arc<Log>,
    pub(super) projections: Vec<Arc<dyn RegisteredProjection>>,
    /// Oldest first.
    pub samples: Arc<Mutex<VecDeque<Status>>>,
}

#[async_trait]
impl Worker for Monitor {
    async fn step(&mut self) {
        tokio::time::sleep(SAMPLE_PERIOD).await;
        // What keeps this from working shows in the health call.
        let Ok(status) = self.status().await else { return };
        let report = |kind: &'static str, name: &String, lag: u64, has_error: bool| {
            let labels = [("kind", kind.to_owned()), ("name", name.clone())];
            gauge!("bailiwick_lag", &labels).set(lag as f64);
            gauge!("bailiwick_failing", &labels).set(u8::from(has_error));
        };
        gauge!("bailiwick_head").set(status.head.0 as f64);
        status
            .projections
            .iter()
            .for_each(|it| report("projection", &it.name, it.lag, it.error.is_some()));
        status
            .handlers
            .iter()
            .for_each(|it| report("handler", &it.name, it.lag, it.error.is_some()));
        for group in &status.groups {
            report("group", &group.name, group.lag, group.error.is_some());
            gauge!("bailiwick_parked", "name" => group.name.clone()).set(group.parked as f64);
        }
        let mut samples = self.samples.lock();
        samples.push_back(status);
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }
}
