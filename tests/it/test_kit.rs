//! Given, when, then.

use bailiwick::testing::Scenario;
use jiff::SignedDuration;

use crate::support::bank::{A, B, Balance, Book, Booked, Overdrawn};
use crate::support::log::second;
use crate::support::{assert_mentions, panic_of};

#[test]
fn steps_chain_and_see_only_their_own_tags() {
    Scenario::new()
        .given([Booked { account: A, amount: 10 }, Booked { account: B, amount: 99 }])
        .when(Book(A, -7))
        .then([Booked { account: A, amount: -7 }])
        .when(Book(A, -7))
        .then_refused(Overdrawn(3))
        .when(Book(A, 0))
        .then([]);
}

#[test]
fn the_clock_and_the_user_reach_the_fold() {
    let deposit = |scenario: Scenario| scenario.when(Book(A, 1)).then_accepted();
    let scenario = deposit(deposit(Scenario::new().at(second(5))).user("u1"));
    let seen = deposit(scenario.advance(SignedDuration::from_secs(1))).model::<Balance>(&A).seen;
    let seen: Vec<_> = seen.iter().map(|recorded| (recorded.time(), recorded.user())).collect();
    let next = second(5) + SignedDuration::from_nanos(1);
    assert_eq!(seen, [(second(5), None), (next, Some("u1")), (second(6), Some("u1"))]);
}

#[test]
fn a_wrong_expectation_fails_with_a_diff() {
    let when = |amount| Scenario::new().when(Book(A, amount));
    assert_mentions(
        panic_of(|| when(1).then([Booked { account: A, amount: 2 }])),
        &["Book` decided otherwise", "\n-        amount: 2,\n+        amount: 1,\n"],
    );
    assert_mentions(panic_of(|| when(1).then([])), &["-accepted with []"]);
    assert_mentions(panic_of(|| when(-1).then([])), &["+refused with Overdrawn"]);
    assert_mentions(panic_of(|| when(1).then_refused(Overdrawn(0))), &["+accepted with"]);
    assert_mentions(panic_of(|| when(-1).then_refused(Overdrawn(5))), &["-    5,"]);
    assert_mentions(panic_of(|| when(-1).then_accepted()), &["refused: Overdrawn"]);
}

#[test]
fn a_refusal_can_be_matched_by_a_predicate() {
    let when = |amount| Scenario::new().when(Book(A, amount));
    when(-1).then_refused_matching(|Overdrawn(left)| *left == 0).when(Book(A, 1)).then_accepted();
    assert_mentions(
        panic_of(|| when(-1).then_refused_matching(|_| false)),
        &["refused for another reason: Overdrawn"],
    );
    assert_mentions(
        panic_of(|| when(1).then_refused_matching(|_| true)),
        &["should refuse, but was accepted with", "amount: 1"],
    );
}
