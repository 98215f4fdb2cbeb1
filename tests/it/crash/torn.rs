//! What a power cut leaves of the journal's last commit.

use std::fs;
use std::path::Path;

use bailiwick::*;

use crate::support::bank::{A, Book, balance, bank};
use crate::support::{Place, assert_mentions};

#[tokio::test]
async fn a_torn_tail_is_dropped_only_if_it_was_never_acknowledged() {
    let tears: [fn(&mut Vec<u8>, usize); 2] =
        [|journal, at| journal.truncate(at), |journal, at| journal[at..at + 4096].fill(0)];
    for (tear, was_acknowledged) in tears.into_iter().flat_map(|tear| [(tear, false), (tear, true)])
    {
        let place = Place::directory();
        let [journal, note] = ["bailiwick.1.journal", "bailiwick.ack"]
            .map(|name| Path::new(&place.location).join(name));
        let app = place.open(bank()).await;
        app.execute(Book(A, 100)).await.unwrap();
        let note_before = fs::read(&note).unwrap();
        app.append(vec![raw::Event::new("Large", [7; 8000]); 2], None).await.unwrap();
        app.shutdown().await.unwrap();
        let mut bytes = fs::read(&journal).unwrap();
        tear(&mut bytes, 8192);
        fs::write(&journal, &bytes).unwrap();

        if was_acknowledged {
            assert_mentions(
                bank().open(&place.location).await.unwrap_err(),
                &["acknowledged commits are lost", "bailiwick repair", "position 1"],
            );
            let repair = ops::repair(&place.location).unwrap().unwrap();
            assert_eq!((repair.kept, repair.dropped_to), (Position(1), Some(Position(3))));
            assert_eq!(fs::read(repair.copy.join("bailiwick.1.journal")).unwrap(), bytes);
        } else {
            fs::write(&note, note_before).unwrap();
        }
        for deposits in 0..2 {
            let app = place.open(bank()).await;
            assert_eq!(
                (app.head().await.unwrap().0, balance(&app, A).await),
                (1 + deposits, 100 + deposits as i64)
            );
            app.execute(Book(A, 1)).await.unwrap();
            app.shutdown().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_whole_commit_after_a_broken_one_shows_damage_although_the_note_is_behind() {
    let place = Place::directory();
    let [journal, note] =
        ["bailiwick.1.journal", "bailiwick.ack"].map(|name| Path::new(&place.location).join(name));
    let app = place.open(bank()).await;
    let note_before = fs::read(&note).unwrap();
    for _ in 0..2 {
        app.execute(Book(A, 1)).await.unwrap();
    }
    app.shutdown().await.unwrap();
    let mut bytes = fs::read(&journal).unwrap();
    bytes[30] ^= 1;
    fs::write(&journal, bytes).and_then(|()| fs::write(&note, note_before)).unwrap();
    assert!(matches!(bank().open(&place.location).await, Err(Error::Damaged(_))));
    assert_eq!(ops::repair(&place.location).unwrap().unwrap().dropped_to, Some(Position(2)));
}
