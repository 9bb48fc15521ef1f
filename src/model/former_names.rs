//! Names from v0.1.0 that programs written against [`crate::api`] may still use.

use super::{Claimant, Domain, Ownership};

#[deprecated = "use Claimant"]
pub type Claim = Claimant;

#[deprecated = "use Ownership"]
pub type Standing = Ownership;

impl Claimant {
    #[deprecated = "use ownership"]
    pub fn standing(&self, domain: &Domain) -> Ownership {
        self.ownership(domain)
    }
}
