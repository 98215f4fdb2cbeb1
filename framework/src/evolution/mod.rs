//! Keeping stored events readable while their Rust types change.
//!
//! Stored bytes never change, and postcard bytes do not describe themselves. So the store keeps a
//! [`Catalogue`] of what has been written, and the running code is held against it:
//!
//! | File | Does |
//! |---|---|
//! | `catalogue` | Records each version's shape, in the commit that first writes it |
//! | `check` | Refuses code that would misread or overlook stored events |
//! | `outdated` | Lists the types that need an upcaster or new tags before they can be matched |
//! | `audit` | Notices that an upcaster's body has changed |
//! | `backfill` | Indexes old events under the tags that today's code gives them |
//! | `json` | Shows a stored event from its shape alone |

mod audit;
mod backfill;
mod catalogue;
mod check;
mod json;
mod outdated;

pub(crate) use self::audit::audits_prefix;
pub(crate) use self::catalogue::{Catalogue, CatalogueEntry};
pub(crate) use self::outdated::OutdatedType;
