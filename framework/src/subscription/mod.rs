//! Following the log from outside: catch-up subscriptions, handlers, groups, reactions and timers.

mod backoff;
mod catch_up;
mod group;
mod handler;
mod reaction;
mod timer;

pub use async_trait::async_trait;

pub use self::catch_up::{Batch, Subscription};
pub use self::group::{Consumer, Delivery, Group};
pub use self::handler::{Handler, Resettable};
pub use self::timer::Timer;

pub use self::group::{GroupControl, GroupStatus, Parked, Retry};
pub use self::handler::{HandlerControl, HandlerStatus};

pub(crate) use self::group::{
    GroupContext, GroupWork, RegisteredGroup, check_job_entry, old_group_position, upgrade_groups,
};
#[cfg(feature = "postgres")]
pub(crate) use self::handler::BACKOFF;
pub(crate) use self::handler::{
    HandlerWork, ResetFn, ask_for_reset, is_in_handler_of, old_handler_position, register_handler,
    upgrade_handlers,
};
pub(crate) use self::reaction::start_reaction;
pub(crate) use self::timer::{start_timer, timer_group};
