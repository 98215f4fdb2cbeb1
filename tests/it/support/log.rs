//! Short ways to write raw events and to look at the log.

use bailiwick::call::Read;
use bailiwick::raw::{Event, Tag};
use bailiwick::{App, Limit, Timestamp};

/// A tag of the key `t`.
pub fn tag(value: &str) -> Tag {
    Tag::new("t", value).unwrap()
}

/// An event with no payload.
pub fn event(name: &str, tags: &[&str]) -> Event {
    tags.iter().map(|value| tag(value)).fold(Event::new(name, []), Event::tagged)
}

/// Appends so much that the embedded store moves all before to its tables, and returns that.
pub async fn outgrow_memory(app: &App) -> Vec<Event> {
    let fillers = vec![Event::new("Filler", vec![1; Limit::EventBytes.max()]); 81];
    for fillers in fillers.chunks(9) {
        app.append(fillers.to_vec(), None).await.unwrap();
    }
    fillers
}

pub fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub async fn head(app: &App) -> u64 {
    app.head().await.unwrap().0
}

pub async fn positions<E: Send + 'static>(read: Read<E>) -> Vec<u64> {
    read.await.unwrap().iter().map(|(_, recorded)| recorded.position().0).collect()
}

pub async fn events<E: Send + 'static>(read: Read<E>) -> Vec<E> {
    read.await.unwrap().into_iter().map(|(event, _)| event).collect()
}
