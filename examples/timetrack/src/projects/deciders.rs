use bailiwick::{Context, Decider, Each, Event, Group, Query, Recorded, State, raw};
use jiff::civil::Date;
use serde::Serialize;

use super::{BudgetSet, BudgetWarned, Project, ProjectClosed, ProjectId, ProjectOpened, Projects};
use crate::Refusal;
use crate::calendar::Hours;
use crate::entries::{EntryBooked, ProjectWork, Source};
use crate::text::{self, folded};

/// Opens a project. No client has two of one name.
#[derive(Query, Debug, Serialize)]
#[query(projects: Projects)]
pub struct OpenProject(pub ProjectOpened);

impl Decider for OpenProject {
    type Event = ProjectOpened;
    type Error = Refusal;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<ProjectOpened>, Refusal> {
        let ProjectOpened { project, name, client, .. } = &self.0;
        text::check_name(name)?;
        text::check("client's name", client, text::MAX_NAME)?;
        let (name, client) = (folded(name), folded(client));
        let is_same =
            |other: &Project| folded(&other.name) == name && folded(&other.client) == client;
        if state.projects.0.contains_key(project) || state.projects.0.values().any(is_same) {
            return Err(Refusal::Exists("project"));
        }
        Ok(vec![self.0.clone()])
    }
}

/// Closes a project from a day on or, with none, opens it again.
#[derive(Query, Debug, Serialize)]
#[query(project: Project = self.project, work: ProjectWork = self.project)]
pub struct CloseProject {
    pub project: ProjectId,
    pub on: Option<Date>,
}

impl Decider for CloseProject {
    type Event = ProjectClosed;
    type Error = Refusal;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<ProjectClosed>, Refusal> {
        state.project.check_exists()?;
        if let Some(day) = state.work.0.days().find(|day| self.on.is_some_and(|on| on <= *day)) {
            return Err(Refusal::TimeBooked(day));
        }
        Ok(vec![ProjectClosed { project: self.project, on: self.on }])
    }
}

/// Sets a hard budget or, with none, lifts it.
#[derive(Query, Debug, Serialize)]
#[query(project: Project = self.project, work: ProjectWork = self.project)]
pub struct SetBudget {
    pub project: ProjectId,
    pub seconds: Option<i64>,
}

impl Decider for SetBudget {
    type Event = BudgetSet;
    type Error = Refusal;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<BudgetSet>, Refusal> {
        state.project.check_exists()?;
        if self.seconds.is_some_and(|budget| budget < state.work.0.seconds) {
            return Err(Refusal::BudgetBelowSpent(Hours(state.work.0.seconds)));
        }
        Ok(vec![BudgetSet { project: self.project, seconds: self.seconds }])
    }
}

/// Warns once for each budget, when 80% of it is used.
#[derive(Query, Debug)]
#[query(project: Project = self.0, work: Each<ProjectWork> = project.budget.map(|_| self.0))]
pub struct WarnOfBudget(pub ProjectId);

impl Decider for WarnOfBudget {
    type Event = BudgetWarned;
    type Error = Refusal;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<BudgetWarned>, Refusal> {
        let spent = ProjectWork::seconds(&state.work, self.0);
        let is_near = state.project.budget.is_some_and(|budget| spent >= budget - budget / 5);
        let warning =
            (is_near && !state.project.is_warned).then_some(BudgetWarned { project: self.0 });
        Ok(warning.into_iter().collect())
    }
}

/// What can bring a project near its budget.
#[derive(Event)]
pub enum BudgetTouched {
    Booked(EntryBooked),
    Set(BudgetSet),
}

/// The events of the reaction that warns. An import asks once for each project, not for each row.
pub fn budget_watch() -> Group<BudgetTouched> {
    let events = raw::Query::tag(&Source::Hand).or(raw::Query::types(["BudgetSet"]));
    Group::new("budget-warnings").query(events)
}

impl WarnOfBudget {
    pub fn after(event: &BudgetTouched, _: &Recorded) -> Option<Self> {
        Some(Self(match event {
            BudgetTouched::Booked(booked) => booked.entry.project,
            BudgetTouched::Set(set) => set.project,
        }))
    }
}
