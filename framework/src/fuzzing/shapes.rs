//! An input is an entry of the catalogue: a shape, and witnesses whose payloads are read by it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::event::shape::{Probe, Shape};
use crate::evolution::CatalogueEntry;
use crate::ops::backup::fuzzing::contents;
use crate::raw::Position;
use crate::raw::record::to_bytes;
use crate::store::Space;

/// Stands for the running code's type. It is recursive, and has every kind of node.
#[derive(Serialize, Deserialize)]
enum SampleEvent {
    Unit,
    Numbers(u8, i64, f32, char, bool),
    Named { name: String, next: Option<Box<SampleEvent>> },
    Many(Vec<SampleEvent>),
    Keyed(BTreeMap<(u16, String), [Position; 2]>),
}

fn sample_event() -> SampleEvent {
    let named = |next| SampleEvent::Named { name: "a".into(), next };
    SampleEvent::Many(vec![
        SampleEvent::Numbers(1, -2, 0.5, 'é', true),
        named(Some(Box::new(named(Some(Box::new(SampleEvent::Unit)))))),
        SampleEvent::Keyed(BTreeMap::from([((1, "b".into()), [Position(2); 2])])),
    ])
}

pub fn seeds(backup: &[u8]) -> Vec<Vec<u8>> {
    let (_, mut state) = contents(backup);
    state.retain(|(key, _)| key.0[0] == Space::Catalogue as u8);
    let mut seeds: Vec<_> = state.iter().map(|(_, value)| value.to_vec()).collect();

    // One more entry has the sample's shape, so that the probe gets beyond the first node.
    let mut entry = CatalogueEntry::from_bytes(&seeds[0]).expect("the backup is real");
    let mut shape = Cow::Owned(Shape::default());
    Shape::trace(&mut shape, &sample_event()).expect("the sample can be stored");
    entry.shape = shape.into_owned();
    entry.witnesses[0].payload = to_bytes(&sample_event()).into();
    seeds.push(to_bytes(&entry).into());
    seeds
}

pub fn run(input: &[u8]) {
    let Ok(CatalogueEntry { name, shape, witnesses, .. }) = CatalogueEntry::from_bytes(input)
    else {
        return;
    };
    shape.to_rust(&name);
    shape.to_declaration(&name, 1, &[("Id", "id"), ("Id", "0"), ("Day", "self.day()")]);
    for witness in &witnesses {
        let payload = &witness.payload;
        let is_shown = shape.to_json(payload).is_ok();
        assert_eq!(shape.check(payload).is_ok(), is_shown, "`check` and `to_json` disagree");
        let _ = Probe::new(&shape, payload).read::<SampleEvent>();
    }
    let mut grown = Cow::Borrowed(&shape);
    if Shape::trace(&mut grown, &sample_event()).is_ok() {
        assert!(grown.is_sound(), "a traced value has spoiled a sound shape");
    }
}
