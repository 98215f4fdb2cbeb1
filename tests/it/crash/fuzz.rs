//! Seeded fuzzing of the backup reader and, through it, of records, shapes and cursors. The
//! checksums are made right after each mutation, so that the decoders behind them get the bytes.

use bailiwick::ops::{self, Filter, Inspector};
use bailiwick::testing::TestClock;
use bailiwick::*;
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::rounds;
use crate::ops::backup::{everything, fill};
use crate::support::log::second;
use crate::support::soon;

const FIRST_LINE: &[u8] = b"bailiwick backup 2\n";

#[derive(Serialize, Deserialize)]
enum Tree {
    Leaf(f32, Option<char>, Vec<()>),
    Node { children: std::collections::BTreeMap<i64, Tree> },
}

#[derive(Event, Serialize, Deserialize)]
struct Planted(Tree);

/// The kind and the body of each frame, as docs/operations.md describes them.
pub fn frames(mut rest: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let next = || {
        let (kind, length) =
            (*rest.split_off_first()?, u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        Some((kind, rest.split_off(..length as usize + 8)?[..length as usize].to_vec()))
    };
    std::iter::from_fn(next).collect()
}

pub fn file(frames: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let (mut file, mut checksum) = (FIRST_LINE.to_vec(), 0);
    for (kind, body) in frames {
        let frame = [&[*kind][..], &(body.len() as u64).to_le_bytes(), body].concat();
        checksum = xxh3_64_with_seed(&frame, checksum);
        file.extend(frame.into_iter().chain(checksum.to_le_bytes()));
    }
    file
}

fn mutate(body: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..body.len());
    match rng.u8(..8) {
        0 => body.insert(at, rng.u8(..)),
        // The largest length that a number of this many bytes can claim.
        1 => body[at..].iter_mut().take(rng.usize(1..10)).for_each(|byte| *byte = 0xff),
        2..5 => body[at] = rng.u8(..12),
        _ => body[at] ^= 1 << rng.u8(..8),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_bytes_make_a_decoder_panic_or_hang() {
    let builder = || everything(&TestClock::new(second(0))).events::<Planted>();
    let app = builder().temporary().await.unwrap();
    fill(&app).await;
    let leaf = Tree::Leaf(0.5, Some('é'), vec![(); 3]);
    app.append([Planted(Tree::Node { children: [(-1, leaf)].into() })], None).await.unwrap();
    let sound = app.inspector().backup().try_collect::<Vec<_>>().await.unwrap().concat();
    let sound_frames = frames(&sound[FIRST_LINE.len()..]);
    assert_eq!(file(&sound_frames), sound);

    let (mut rng, mut imported, cases) = (Rng::with_seed(6), 0, rounds(80, 2000));
    let no_panic = |error: Option<Error>, case| {
        assert!(!matches!(error, Some(Error::Panicked(_))), "case {case}: {error:?}");
    };
    for case in 0..cases {
        let (mut frames, directory) = (sound_frames.clone(), tempfile::TempDir::new().unwrap());
        let (frame, backup, store) = (
            rng.usize(..frames.len() - 1),
            directory.path().join("backup"),
            directory.path().join("store"),
        );
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut frames[frame].1, &mut rng));
        std::fs::write(&backup, file(&frames)).unwrap();
        if let Err(error) = soon(ops::import(&store, &backup, |_, _| {})).await {
            no_panic(Some(error), case);
            continue;
        }
        imported += 1;
        let inspector = Inspector::open(&store).await.unwrap();
        soon(
            inspector.events(Filter::default()).for_each(async |event| no_panic(event.err(), case)),
        )
        .await;
        no_panic(soon(inspector.event_types()).await.err(), case);
        no_panic(soon(inspector.verify(|_, _| {})).await.err(), case);
        drop(inspector);
        no_panic(soon(builder().open(&store)).await.err(), case);
    }
    assert!(imported > cases / 4, "only {imported} got as far as the decoders");
    println!("{cases} mutated backups, of which {imported} were imported and read, with no panic");
}
