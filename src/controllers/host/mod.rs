//! LibvirtHost: keeps its session configured, reports it, and holds the object while machines are bound to it.

mod config;
mod status;

use std::sync::Arc;

use super::{Context, Reconciled};
use crate::api::Object;
use crate::cache::Term;
use crate::model::Key;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some(host) = context.cache.hosts.get(&key) else {
        context.fleet.forget(&key.name);
        return Ok(None);
    };
    let machines = context.cache.machines.find(&Term::Host(key.name.clone()));
    context.fleet.configure(&key.name, config::derive(&context, &host, &machines));

    // A binding that was never resolved is only a wish, and holds nothing.
    let bound = machines.iter().filter(|machine| machine.resolved().is_some()).count();
    match (host.is_deleting(), host.has_finalizer()) {
        (false, false) => context.set_finalizer(&*host, true).await?,
        (true, true) if bound == 0 => context.set_finalizer(&*host, false).await?,
        (true, false) => {}
        _ => {
            // The scheduler wakes this again when it has caught up with an edit.
            let view = context
                .scheduler
                .host(&key.name)
                .filter(|view| view.host.metadata.generation == host.metadata.generation);
            if let Some(status) = view.and_then(|view| status::derive(&context.cache, &host, &view, bound)) {
                context.write_status(&*host, &host.status, status).await?;
            }
        }
    }
    Ok(None)
}
