//! A store that one generation of types has written, opened by the next.

mod advice;
mod backfill;
mod changes;
mod declarations;
mod field_types;
mod old_names;
mod old_tags;
mod registered;
mod retractions;
mod schema_file;
mod upcasting;

use bailiwick::raw::Query;
use bailiwick::{App, Error, Event, Schema};

use crate::support::Place;
use crate::support::log::events;

async fn open(place: &Place, schema: Schema) -> App {
    place.open(App::builder().schema(schema)).await
}

fn only<E: Event>() -> Schema {
    Schema::new().events::<E>()
}

/// A closed store that holds these events.
async fn written<E: Event>(events: impl IntoIterator<Item = E>) -> Place {
    let place = Place::new();
    let app = open(&place, only::<E>()).await;
    app.append(events, None).await.unwrap();
    app.shutdown().await.unwrap();
    place
}

/// Opens the store, reads all its events of a set, and closes it.
async fn read_as<E: Event>(place: &Place, schema: Schema) -> Vec<E> {
    let app = open(place, schema).await;
    let events = events(app.read(Query::all()).of::<E>()).await;
    app.shutdown().await.unwrap();
    events
}

/// The message with which the store refuses to open.
async fn refused(place: &Place, schema: Schema) -> String {
    match App::builder().schema(schema).open(&place.location).await {
        Err(Error::Schema(message)) => message,
        other => panic!("the schema was not refused: {other:?}"),
    }
}

/// A module of types, each of which derives serde's traits and those that assertions need.
macro_rules! generation {
    ($name:ident { $($item:item)* }) => {
        mod $name {
            #[allow(unused_imports)]
            use {crate::support::bank::Account, bailiwick::*};

            $(
                #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
                $item
            )*
        }
    };
}
use generation;
