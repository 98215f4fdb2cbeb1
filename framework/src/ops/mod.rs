//! What an operator sees of a store, and can do to it.
//!
//! A running app offers [`App::status`](crate::App::status), [`App::projector`](crate::App::projector),
//! [`App::handler`](crate::App::handler) and [`App::group`](crate::App::group). An [`Inspector`] needs no app and no Rust types.

pub(crate) mod backup;
mod inspector;
mod search;
mod verify;

pub use self::backup::{import, retime, verify_backup};
pub use self::inspector::{EventTypeInfo, Info, Inspector, confirm_clock, reindex};
pub use self::search::Filter;
pub use crate::app::{BackfillStatus, Status};
pub use crate::follow::FollowerKind;
pub use crate::projection::{ProjectionStatus, Projector, Skipped};
pub use crate::store::{Repair, repair};
pub use crate::subscription::{
    GroupControl, GroupStatus, HandlerControl, HandlerStatus, Parked, Retry,
};
