//! Names from v0.1.0 that programs written against [`crate::api`] may still use.

use super::{Claimant, Domain, Ownership};
// These are no type aliases, because the variants of an enum cannot be imported through one.
#[doc(hidden)]
pub use super::{Claimant as Claim, Ownership as Standing};

impl Claimant {
    #[deprecated = "use ownership"]
    pub fn standing(&self, domain: &Domain) -> Ownership {
        self.ownership(domain)
    }
}
