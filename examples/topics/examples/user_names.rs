//! Unique user names: a rule across all accounts that touches only the events of one name.

use bailiwick::{App, Context, Decider, Event, Evolve, Model, Query, Recorded, Tag};
use serde::{Deserialize, Serialize};

// Events

#[derive(Tag, Debug, Clone, Copy, Serialize, Deserialize)]
struct AccountId(u32);

#[derive(Tag, Debug, Clone, PartialEq, Serialize, Deserialize)]
struct UserName(String);

impl UserName {
    /// Tags match exactly, so names that count as one must be spelled alike.
    fn new(name: &str) -> Self {
        Self(name.to_lowercase())
    }
}

#[derive(Event, Debug)]
enum AccountEvent {
    Registered {
        #[tag]
        account: AccountId,
        #[tag]
        name: UserName,
    },
    /// It has two tags of one type, so the models of both names see it.
    Renamed {
        #[tag]
        account: AccountId,
        #[tag]
        old: UserName,
        #[tag]
        new: UserName,
    },
    Closed {
        #[tag]
        account: AccountId,
        #[tag]
        name: UserName,
    },
}

impl AccountEvent {
    fn name_afterwards(&self) -> Option<&UserName> {
        match self {
            Self::Registered { name, .. } | Self::Renamed { new: name, .. } => Some(name),
            Self::Closed { .. } => None,
        }
    }
}

// Models

#[derive(Model, Default)]
#[model(events = AccountEvent, by = UserName, last)]
struct Claim {
    is_taken: bool,
}

impl Evolve for Claim {
    fn evolve(&mut self, name: &UserName, event: &AccountEvent, _: &Recorded) {
        self.is_taken = event.name_afterwards() == Some(name);
    }
}

#[derive(Model, Default)]
#[model(events = AccountEvent, by = AccountId, last)]
struct Account {
    name: Option<UserName>,
}

impl Evolve for Account {
    fn evolve(&mut self, _: &AccountId, event: &AccountEvent, _: &Recorded) {
        self.name = event.name_afterwards().cloned();
    }
}

// Deciders

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("the name is taken")]
    Taken,
    #[error("there is no such account")]
    NoSuchAccount,
}

/// Registers the account, or changes its name.
#[derive(Query)]
#[query(account: Account = self.account, claim: Claim = self.name)]
struct ChooseName {
    account: AccountId,
    name: UserName,
}

impl Decider for ChooseName {
    type Event = AccountEvent;
    type Error = Refusal;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<AccountEvent>, Refusal> {
        let (account, name) = (self.account, self.name.clone());
        match state.account.name.clone() {
            Some(old) if old == name => Ok(vec![]),
            _ if state.claim.is_taken => Err(Refusal::Taken),
            Some(old) => Ok(vec![AccountEvent::Renamed { account, old, new: name }]),
            None => Ok(vec![AccountEvent::Registered { account, name }]),
        }
    }
}

#[derive(Query)]
#[query(account: Account = self.0)]
struct Close(AccountId);

impl Decider for Close {
    type Event = AccountEvent;
    type Error = Refusal;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<AccountEvent>, Refusal> {
        let name = state.account.name.clone().ok_or(Refusal::NoSuchAccount)?;
        Ok(vec![AccountEvent::Closed { account: self.0, name }])
    }
}

fn choose(account: u32, name: &str) -> ChooseName {
    ChooseName { account: AccountId(account), name: UserName::new(name) }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().events::<AccountEvent>().temporary().await?;
    app.execute(choose(1, "heron")).await?;
    println!("while it is in use: {}", app.execute(choose(2, "Heron")).await.unwrap_err());
    app.execute(Close(AccountId(1))).await?;
    println!("once it is released: {:?}", app.execute(choose(2, "Heron")).await?.events);
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    fn heron_is_taken() -> Scenario {
        let name = UserName::new("heron");
        Scenario::new().given([AccountEvent::Registered { account: AccountId(1), name }])
    }

    #[test]
    fn a_name_has_one_owner() {
        heron_is_taken()
            .when(choose(2, "HERON"))
            .then_refused(Refusal::Taken)
            .when(choose(1, "heron"))
            .then([]);
    }

    #[test]
    fn closing_an_account_releases_its_name() {
        heron_is_taken()
            .when(Close(AccountId(1)))
            .then_accepted()
            .when(choose(2, "heron"))
            .then_accepted()
            .when(Close(AccountId(1)))
            .then_refused(Refusal::NoSuchAccount);
    }

    #[test]
    fn a_change_takes_the_new_name_and_releases_the_old() {
        let (old, new) = (UserName::new("heron"), UserName::new("crane"));
        heron_is_taken()
            .when(choose(1, "crane"))
            .then([AccountEvent::Renamed { account: AccountId(1), old, new }])
            .when(choose(2, "crane"))
            .then_refused(Refusal::Taken)
            .when(choose(2, "heron"))
            .then_accepted();
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
