//! Reactions: a group whose consumer runs a decider, under a key that makes its effect unique.

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use compact_str::ToCompactString;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::group::{Settlement, SplitMark};
use super::{Consumer, Delivery, RegisteredGroup};
use crate::actor::{ChildSpec, Worker};
use crate::decision::{Decider, DecisionHandle, IdempotencyKey, splits_reacted_to};
use crate::error::{Error, ExecuteError, guarded, guarded_async};
use crate::event::Event;
use crate::raw::{Origin, Recorded};
use crate::store::Store;

/// Commands that one reaction has under way at a time.
const CONCURRENCY: usize = 256;

const SPLIT_DIFFERENTLY: &str =
    "a release that splits this event differently has already reacted to some or all of its parts";

/// What a reaction does, whatever its types.
pub(super) struct Rule<E, D: Decider> {
    /// The commands for an event. The number tells them apart, the same way in every try.
    pub commands: Box<Commands<E, D>>,
    /// What to tell the operator of a refusal, if anything.
    pub report: fn(D::Error) -> Option<String>,
}

type Commands<E, D> = dyn Fn(&E, &Recorded) -> Vec<(u128, D)> + Send + Sync;

pub(crate) fn start_reaction<E: Event, D: Decider<Error: Display>>(
    group: &RegisteredGroup<E>,
    decisions: DecisionHandle,
    react: impl Fn(&E, &Recorded) -> Option<D> + Send + Sync + 'static,
) -> ChildSpec {
    let commands = Box::new(move |event: &E, recorded: &Recorded| {
        react(event, recorded).map(|command| (0, command)).into_iter().collect()
    });
    Rule { commands, report: |refusal: D::Error| Some(refusal.to_string()) }.start(group, decisions)
}

impl<E: Event, D: Decider> Rule<E, D> {
    pub fn start(self, group: &RegisteredGroup<E>, decisions: DecisionHandle) -> ChildSpec {
        let title = format!("reaction `{}`", group.registration.name);
        let consumer = group.consumer.clone();
        let id = group.registration.id.first_name.clone();
        let reaction = Arc::new(Reaction { id, store: consumer.store(), decisions, rule: self });
        ChildSpec::worker(title, move || ReactionActor {
            consumer: consumer.clone(),
            reaction: reaction.clone(),
            running: JoinSet::new(),
        })
    }
}

struct Reaction<E, D: Decider> {
    /// Its permanent id, so that its keys outlast a new name.
    id: String,
    store: Arc<dyn Store>,
    decisions: DecisionHandle,
    rule: Rule<E, D>,
}

struct ReactionActor<E, D: Decider> {
    consumer: Consumer<E>,
    reaction: Arc<Reaction<E, D>>,
    running: JoinSet<()>,
}

#[async_trait]
impl<E: Event, D: Decider> Worker for ReactionActor<E, D> {
    async fn step(&mut self) {
        while self.running.try_join_next().is_some() {}
        if self.running.len() >= CONCURRENCY {
            self.running.join_next().await;
        }
        match self.consumer.next().await {
            Ok(Some(delivery)) => drop(self.running.spawn(self.reaction.clone().run(delivery))),
            Ok(None) => std::future::pending().await,
            // The group's actor has reported it.
            Err(_) => {}
        }
    }

    async fn finish(&mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

impl<E: Event, D: Decider> Reaction<E, D> {
    async fn run(self: Arc<Self>, mut delivery: Delivery<E>) {
        let job = self.execute(delivery.event(), delivery.recorded(), delivery.split);
        let settlement = match guarded_async(job).instrument(delivery.span().clone()).await {
            Ok(None) => Settlement::Done,
            Ok(Some(refusal)) => Settlement::Refused(refusal),
            Err(Error::Closed) => Settlement::Returned,
            Err(error) => Settlement::Failed(error.to_string()),
        };
        delivery.settle(settlement);
    }

    /// Returns a refusal that is to be reported.
    async fn execute(
        &self,
        event: &E,
        cause: &Recorded,
        split: SplitMark,
    ) -> Result<Option<String>, Error> {
        let id = cause.id().to_compact_string();
        let mut refusal = None;
        // An event that is part of no conversation begins one.
        let correlation = cause.correlation_id().map_or_else(|| id.clone(), Into::into);
        let user = cause.user().map(Into::into);
        let origin = Origin { user, correlation: Some(correlation), causation: Some(id) };
        for (number, command) in guarded(|| Ok((self.rule.commands)(event, cause)))? {
            if split.may_have_differed {
                let splits = splits_reacted_to(&*self.store, &self.id, cause.position(), number);
                match splits.await?.into_iter().find(|earlier| *earlier != split.digest) {
                    None => {}
                    Some(SplitMark::WHOLE) => continue,
                    Some(_) => return Ok(Some(SPLIT_DIFFERENTLY.to_owned())),
                }
            }
            let key = IdempotencyKey::of_reaction(&self.id, cause.id(), number, split.digest);
            match self.decisions.execute(command, origin.clone(), Some(key)).await {
                // A key of format 1 has no digest, and so seems to be that of another command.
                Ok(_) | Err(ExecuteError::Failed(Error::KeyReused { .. })) => {}
                Err(ExecuteError::Refused(reason)) => {
                    refusal = refusal.or((self.rule.report)(reason));
                }
                Err(ExecuteError::Failed(error) | ExecuteError::Unknown(error)) => {
                    return Err(error);
                }
            }
        }
        Ok(refusal)
    }
}
