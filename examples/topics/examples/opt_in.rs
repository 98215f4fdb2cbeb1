//! An opt-in token: a model by two tags, and a rule with an expiry.

use bailiwick::{App, Context, Decider, Event, Evolve, Model, Query, Recorded, Tag, Timestamp};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

const VALID_FOR: SignedDuration = SignedDuration::from_hours(1);

// Events

#[derive(Tag, Debug, Clone, Serialize, Deserialize)]
struct Email(String);

/// A real one is random and long. The caller makes it, since deciders have no randomness.
#[derive(Tag, Debug, Clone, Serialize, Deserialize)]
struct Token(String);

#[derive(Event, Debug)]
enum SignUpEvent {
    SignUpRequested {
        #[tag]
        email: Email,
        #[tag]
        token: Token,
    },
    SignUpConfirmed {
        #[tag]
        email: Email,
        #[tag]
        token: Token,
    },
}

// Model

#[derive(Model, Default)]
#[model(events = SignUpEvent, by = (Email, Token))]
enum SignUp {
    #[default]
    Unknown,
    Pending {
        until: Timestamp,
    },
    Confirmed,
}

impl Evolve for SignUp {
    // A fold never sees a clock. It keeps the time, and the decider compares.
    fn evolve(&mut self, _: &(Email, Token), event: &SignUpEvent, recorded: &Recorded) {
        *self = match event {
            SignUpEvent::SignUpRequested { .. } => {
                Self::Pending { until: recorded.time() + VALID_FOR }
            }
            SignUpEvent::SignUpConfirmed { .. } => Self::Confirmed,
        };
    }
}

// Decider

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("this token was not sent to this address")]
    Unknown,
    #[error("the token has expired")]
    Expired,
    #[error("the token has been used")]
    Used,
}

#[derive(Query)]
#[query(sign_up: SignUp = (self.email, self.token))]
struct Confirm {
    email: Email,
    token: Token,
}

impl Decider for Confirm {
    type Event = SignUpEvent;
    type Error = Refusal;

    fn decide(
        &self,
        state: Self::State<'_>,
        context: &Context,
    ) -> Result<Vec<SignUpEvent>, Refusal> {
        let (email, token) = (self.email.clone(), self.token.clone());
        match *state.sign_up {
            SignUp::Unknown => Err(Refusal::Unknown),
            SignUp::Confirmed => Err(Refusal::Used),
            SignUp::Pending { until } if context.now() >= until => Err(Refusal::Expired),
            SignUp::Pending { .. } => Ok(vec![SignUpEvent::SignUpConfirmed { email, token }]),
        }
    }
}

fn requested(email: &str, token: &str) -> SignUpEvent {
    SignUpEvent::SignUpRequested { email: Email(email.into()), token: Token(token.into()) }
}

fn confirm(email: &str, token: &str) -> Confirm {
    Confirm { email: Email(email.into()), token: Token(token.into()) }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().events::<SignUpEvent>().temporary().await?;
    app.append([requested("u1@example.com", "t1")], None).await?;
    println!("first: {:?}", app.execute(confirm("u1@example.com", "t1")).await?.events);
    println!("again: {}", app.execute(confirm("u1@example.com", "t1")).await.unwrap_err());
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    const U1: &str = "u1@example.com";

    fn two_requests() -> Scenario {
        Scenario::new().given([requested(U1, "t1"), requested("u2@example.com", "t2")])
    }

    #[test]
    fn a_token_works_once() {
        two_requests()
            .when(confirm(U1, "t1"))
            .then_accepted()
            .when(confirm(U1, "t1"))
            .then_refused(Refusal::Used);
    }

    #[test]
    fn a_token_works_only_for_its_address() {
        two_requests().when(confirm(U1, "t2")).then_refused(Refusal::Unknown);
    }

    #[test]
    fn a_token_expires() {
        two_requests().advance(VALID_FOR).when(confirm(U1, "t1")).then_refused(Refusal::Expired);
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
