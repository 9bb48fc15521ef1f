//! The internals that the tests and the benchmark in `test/` use. Nothing here is offered to other programs.

pub use crate::command::check_command_line;
pub use crate::safeguard::Safeguard;

pub mod cache {
    pub use crate::cache::*;
}

pub mod controllers {
    pub use crate::controllers::*;
}

pub mod fleet {
    pub use crate::fleet::*;
}

pub mod guest {
    pub use crate::guest::*;
}

pub mod hypervisor {
    pub use crate::hypervisor::*;
}

pub mod lifecycle {
    pub use crate::lifecycle::*;
}

pub mod manager {
    pub use crate::manager::*;
}

pub mod placement {
    pub use crate::placement::*;
}

pub mod process {
    pub use crate::process::*;
}
