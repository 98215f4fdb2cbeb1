//! What a service can tell from an error.

use std::error::Error as _;
use std::io;

use bailiwick::*;

use crate::support::bank::{A, Account, Book, Booked, Overdrawn, bank, hooked};
use crate::support::sums::Sum;
use crate::support::{Place, failure};

hooked!(Fragile, BookFragile, |_| panic!("in evolve"));

#[tokio::test]
async fn the_kind_says_who_can_do_something_about_it() {
    let place = Place::new();
    let app = place.open(bank()).await;
    let keyed = |amount| app.execute(Book(A, amount)).idempotency_key("k");
    keyed(1).await.unwrap();

    let callers_mistakes = [
        failure(keyed(2).await),
        failure(app.execute(Book(A, 1)).user("u".repeat(1000)).await),
        app.json(Position(99)).await.unwrap_err(),
        app.projector("mistyped").unwrap_err(),
    ];
    assert_eq!(callers_mistakes.map(|error| error.kind()), [ErrorKind::Input; 4]);

    let twice = bank().projection::<Sum>().projection::<Sum>();
    let program_faults = [
        failure(app.execute(BookFragile(A, 1)).await),
        app.view::<Sum>(&A).await.unwrap_err(),
        app.consumer::<Booked>("unregistered").unwrap_err(),
        twice.temporary().await.unwrap_err(),
    ];
    assert_eq!(program_faults.map(|error| error.kind()), [ErrorKind::Program; 4]);

    app.shutdown().await.unwrap();
    assert_eq!(failure(app.execute(Book(A, 1)).await).kind(), ErrorKind::Transient);
}

#[tokio::test]
async fn a_store_without_its_tables_is_damaged() {
    let place = Place::directory();
    place.open(bank()).await.shutdown().await.unwrap();
    std::fs::remove_dir_all(format!("{}/bailiwick.db", place.location)).unwrap();
    assert_eq!(bank().open(&place.location).await.unwrap_err().kind(), ErrorKind::Damaged);
}

#[tokio::test]
async fn the_cause_of_a_wrong_path_is_an_io_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = bank().open(file.path().join("data")).await.unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::NotADirectory);

    assert_eq!(error.kind(), ErrorKind::Input);

    let failed = ExecuteError::<&str>::Failed(error);
    assert!(failed.source().unwrap().is::<Error>());
}
