//! Queries about how the values came to be: phases, history and anomalies.

use super::action::{Reach, Verb};
use super::log::{ChangeLog, Role};
use super::order::{Memo, Order};
use super::steps::Steps;
use super::{Anomaly, AnomalyKind, Change, Phase, Revision, State, Timeline};

impl<C: Change> Timeline<C> {
    /// The whole course of the value, with the phases of zero length that several changes at one
    /// effective time give.
    ///
    /// Each change starts a phase at its `from`, unless it does nothing there or is overridden by a
    /// set or delete that started earlier. A phase also starts where the value changes because a
    /// range has run out.
    pub fn phases(&self) -> Vec<Phase<C::Time, C::Value>> {
        let log = &self.log;
        let index = self.index();
        let mut phases: Vec<Phase<_, _>> = Vec::new();
        let mut memo = Memo::new();
        for time in index.edges() {
            let starts = |seq| log.reach(seq).filter(|reach| reach.from == *time);
            let cuts = |seq| log.resets(seq) && starts(seq).is_none();
            let first = phases.len();
            index.advance(log, time, &mut memo);
            let value = index.order.fold(time, &mut memo, cuts, |value: &mut Option<_>, seq| {
                let applies = starts(seq).map(|reach| reach.verb.applies(value.is_some()));
                log.apply(seq, value);
                match applies {
                    Some(true) => {
                        let event = Some(log.slots()[seq].entry.id);
                        phases.push(Phase { from: time.clone(), value: value.clone(), id: event });
                    }
                    Some(false) => {}
                    // A change that started earlier overrides each phase that has started here.
                    None => {
                        for phase in &mut phases[first..] {
                            log.apply(seq, &mut phase.value);
                        }
                    }
                }
            });
            for phase in &mut phases[first..] {
                phase.value = log.amend(phase.value.take());
            }
            if phases.len() == first {
                let value = log.amend(value);
                if phases.last().and_then(|last| last.value.as_ref()) != value.as_ref() {
                    phases.push(Phase { from: time.clone(), value, id: None });
                }
            }
        }
        phases
    }

    /// How knowledge of one effective time has changed: a revision for each append that changed
    /// its state. Before the first, the state was [`State::NotYet`].
    pub fn history(&self, time: C::Time) -> Vec<Revision<C::Value>> {
        let mut log = ChangeLog::new([]);
        let mut order = Order::new([]);
        let mut memo = Memo::new();
        let mut beginnings = 0_usize;
        let mut revisions: Vec<Revision<_>> = Vec::new();
        for append in self.log.slots().chunk_by(|a, b| a.entry.append == b.entry.append) {
            for slot in append {
                let Some(seq) = log.push(slot.entry.clone()) else { continue };
                let Some(reach) = log.reach(seq) else { continue };
                let in_force = log.slots()[seq].is_in_force();
                if reach.has_begun_value(&time) {
                    beginnings = if in_force { beginnings + 1 } else { beginnings - 1 };
                }
                if reach.covers(&time) {
                    if !order.adds_last(&log, seq, reach) {
                        memo = Memo::new();
                    }
                    order.put(seq, reach, in_force);
                }
            }
            let state = State::new(log.amend(order.value(&log, &time, &mut memo)), beginnings > 0);
            if state != *revisions.last().map_or(&State::NotYet, |last| &last.state) {
                let entry = &append[0].entry;
                revisions.push(Revision { position: entry.append, time: entry.time, state });
            }
        }
        revisions
    }

    /// The events in force that do nothing over their whole range, in log order. A later
    /// back-dated change or a retraction can bring one to life.
    ///
    /// This looks behind sets and deletes, so without [`Change::OVERRIDES`] it takes quadratic time
    /// where many bounded changes overlap each other.
    pub fn anomalies(&self) -> Vec<Anomaly> {
        let log = &self.log;
        let applied =
            if C::OVERRIDES { self.applied_in_log_order() } else { self.applied_by_edge() };
        let idle = log.in_force().filter(|(seq, _)| !applied[*seq]);
        idle.filter_map(|(_, slot)| {
            let kind = match &slot.role {
                Role::Range(reach) if reach.verb == Verb::Create => AnomalyKind::AlreadyPresent,
                Role::Range(_) => AnomalyKind::Absent,
                Role::Void(kind) => *kind,
                Role::Perpetual | Role::Retracts(_) | Role::Nothing => return None,
            };
            Some(Anomaly { id: slot.entry.id, kind })
        })
        .collect()
    }

    /// For each event, whether it does something at some time.
    fn applied_by_edge(&self) -> Vec<bool> {
        let log = &self.log;
        let index = self.index();
        let mut applied = vec![false; log.slots().len()];
        let mut step = |present: &mut bool, seq| {
            let Some(verb) = log.reach(seq).map(|reach| reach.verb) else { return };
            applied[seq] |= verb.applies(*present);
            *present = verb.leaves_present().unwrap_or(*present);
        };
        let mut memo = Memo::new();
        for time in index.edges() {
            index.advance(log, time, &mut memo);
            index.order.fold(time, &mut memo, |_| false, &mut step);
        }
        applied
    }

    /// The same in one pass, where every change overrides and so the order is always the log's.
    fn applied_in_log_order(&self) -> Vec<bool> {
        let mut applied = vec![false; self.log.slots().len()];
        let mut steps = Steps::new();
        for (seq, Reach { verb, from, to }) in self.log.ranges() {
            applied[seq] = steps.presence(from, to.as_ref()).any(|present| verb.applies(present));
            if let Some(present) = verb.leaves_present() {
                steps.replace((from, to.as_ref()), [(from.clone(), present.then_some(()))]);
            }
        }
        applied
    }
}
