//! The API server as a manager meets it: it checks preconditions, and a write may fail or land late.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use capi_libvirt::api::capi::IpAddressClaim;
use capi_libvirt::api::{
    ARRIVED, Conditioned, LibvirtMigration, LibvirtTombstone, MIGRATING, MigrationRecord, Object, RECORD_ANNOTATION,
};
use capi_libvirt::model::Key;
use capi_libvirt::testing::controllers::parts::{ApiServer, Verb, Write};
use capi_libvirt::testing::hypervisor::fake::Fault;
use futures::future::{BoxFuture, ready};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json, to_string};

use super::api::{Api, NAMESPACE, Objects};

/// What one pass works on, and what it has left.
#[derive(Default)]
pub struct Exchange {
    pub api: Api,
    /// This strikes the first write.
    pub fault: Option<Fault>,
    /// These writes timed out, and may still land.
    pub late: Vec<Write>,
    /// There is a line for each write.
    pub story: Vec<String>,
}

#[derive(Default)]
pub struct Server(pub Mutex<Exchange>);

impl ApiServer for Server {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<String>> {
        let mut exchange = self.0.lock();
        let fault = exchange.fault.take();
        let mishap = fault.map(|fault| format!(" ({fault:?})")).unwrap_or_default();
        exchange.story.push(format!("{}{mishap}", describe(&write)));
        let answer = match fault {
            None => apply(&mut exchange.api, write),
            Some(Fault::Refused) => Err(anyhow!("refused")),
            Some(Fault::TimedOut) => apply(&mut exchange.api, write).and(Err(anyhow!("timed out"))),
            Some(Fault::Late) => {
                exchange.late.push(write);
                Err(anyhow!("timed out"))
            }
        };
        Box::pin(ready(answer))
    }

    fn secret(&self, _: Key) -> BoxFuture<'_, Result<Option<Secret>>> {
        let data = [("value".to_owned(), ByteString(b"#cloud-config\n".to_vec()))];
        Box::pin(ready(Ok(Some(Secret { data: Some(data.into()), ..Secret::default() }))))
    }
}

fn plural(write: &Write) -> &str {
    write.collection.rsplit('/').next().unwrap()
}

fn describe(write: &Write) -> String {
    let what = match &write.verb {
        Verb::Create(_) => "create".to_owned(),
        Verb::Delete { .. } => "delete".to_owned(),
        Verb::Patch(patch) if patch["spec"]["binding"]["location"].is_object() => {
            let binding = &patch["spec"]["binding"];
            format!(
                "is on {}, for {}, going to {}, with {} old copies",
                binding["location"]["host"],
                binding["attachment"]["machine"],
                binding["incoming"]["host"],
                binding["obsolete"].as_array().map_or(0, Vec::len)
            )
        }
        Verb::Patch(patch) if patch["spec"]["binding"].is_object() => {
            let binding = &patch["spec"]["binding"];
            format!("bind to {} as {}", binding["host"], binding["uuid"])
        }
        // A record has the time of day in it, which differs from run to run.
        Verb::Patch(patch) => match patch["metadata"]["annotations"][RECORD_ANNOTATION].as_str() {
            Some(record) => {
                let MigrationRecord { stage, cause, .. } = serde_json::from_str(record).unwrap();
                format!("is {stage:?} {}", cause.unwrap_or_default())
            }
            None => format!("patch {patch}"),
        },
        Verb::ReplaceStatus { status, .. } => {
            let conditions = status["conditions"].as_array().into_iter().flatten();
            let reasons: Vec<_> = conditions.filter_map(|condition| condition["reason"].as_str()).collect();
            format!("report {}", reasons.join(", "))
        }
    };
    format!("{} {}: {what}", plural(write), write.name)
}

/// Gives the server's answer.
pub fn apply(api: &mut Api, write: Write) -> Result<String> {
    let key = Key::new(NAMESPACE, &write.name);
    match (plural(&write), &write.verb) {
        ("libvirtmachines", Verb::ReplaceStatus { uid, status }) => {
            let mut machine = current(&api.machines, &key, &json!({"uid": uid}))?;
            machine.status = Some(from_value(status.clone())?);
            Ok(to_string(&api.store_machine(machine))?)
        }
        ("libvirtmachines", Verb::Patch(patch)) => {
            let old = current(&api.machines, &key, &patch["metadata"])?;
            let machine = merged(&old, patch);
            let has_arrived = old.condition(MIGRATING).is_some_and(|condition| condition.reason == ARRIVED);
            if old.spec.provider_id.is_some() && machine.spec.binding != old.spec.binding && !has_arrived {
                return Err(refusal(422, "Invalid"));
            }
            Ok(to_string(&api.store_machine(machine))?)
        }
        ("machines", Verb::Patch(patch)) => {
            let mut owner = current(&api.owners, &key, &patch["metadata"])?;
            owner.machine = merged(&owner.machine, patch);
            let answer = to_string(&owner.machine)?;
            api.owners.insert(key, Arc::new(owner));
            Ok(answer)
        }
        ("libvirtvolumes", Verb::ReplaceStatus { uid, status }) => {
            let mut volume = current(&api.volumes, &key, &json!({"uid": uid}))?;
            volume.status = Some(from_value(status.clone())?);
            Ok(to_string(&api.store_volume(volume))?)
        }
        ("libvirtvolumes", Verb::Patch(patch)) => {
            let volume = merged(&current(&api.volumes, &key, &patch["metadata"])?, patch);
            Ok(to_string(&api.store_volume(volume))?)
        }
        ("libvirttombstones", verb) => write_tombstone(api, Key::global(&write.name), verb),
        ("libvirtmigrations", verb) => write_migration(api, Key::global(&write.name), verb),
        ("ipaddressclaims", verb) => write_claim(api, key, verb),
        _ => panic!("the model does not know {write:?}"),
    }
}

fn write_tombstone(api: &mut Api, key: Key, verb: &Verb) -> Result<String> {
    let mut tombstone: LibvirtTombstone = match verb {
        Verb::Create(_) if api.tombstones.contains_key(&key) => return Err(refusal(409, "AlreadyExists")),
        Verb::Create(object) => from_value(object.clone())?,
        Verb::ReplaceStatus { uid, status } => {
            let mut tombstone = current(&api.tombstones, &key, &json!({"uid": uid}))?;
            tombstone.status = Some(from_value(status.clone())?);
            tombstone
        }
        Verb::Delete { uid } => {
            current(&api.tombstones, &key, &json!({"uid": uid}))?;
            api.tombstones.remove(&key);
            return Ok(String::new());
        }
        Verb::Patch(_) => bail!("no one patches a tombstone"),
    };
    api.stamp(&mut tombstone.metadata);
    let answer = to_string(&tombstone)?;
    api.tombstones.insert(key, Arc::new(tombstone));
    Ok(answer)
}

fn write_migration(api: &mut Api, key: Key, verb: &Verb) -> Result<String> {
    let migration: LibvirtMigration = match verb {
        Verb::Create(_) if api.migrations.contains_key(&key) => return Err(refusal(409, "AlreadyExists")),
        Verb::Create(object) => from_value(object.clone())?,
        Verb::Patch(patch) => merged(&current(&api.migrations, &key, &patch["metadata"])?, patch),
        Verb::ReplaceStatus { uid, status } => {
            let mut migration = current(&api.migrations, &key, &json!({"uid": uid}))?;
            migration.status = Some(from_value(status.clone())?);
            migration
        }
        Verb::Delete { uid } => {
            api.delete_migration(current(&api.migrations, &key, &json!({"uid": uid}))?);
            return Ok(String::new());
        }
    };
    Ok(to_string(&api.store_migration(migration))?)
}

fn write_claim(api: &mut Api, key: Key, verb: &Verb) -> Result<String> {
    let claim = match verb {
        Verb::Create(_) if api.claims.contains_key(&key) => return Err(refusal(409, "AlreadyExists")),
        Verb::Create(object) => {
            let mut claim: IpAddressClaim = from_value(object.clone())?;
            claim.metadata.namespace = Some(key.namespace.clone());
            claim
        }
        Verb::Patch(patch) => merged(&current(&api.claims, &key, &patch["metadata"])?, patch),
        Verb::Delete { uid } => {
            current(&api.claims, &key, &json!({"uid": uid}))?;
            api.claims.remove(&key);
            api.addresses.remove(&key);
            return Ok(String::new());
        }
        Verb::ReplaceStatus { .. } => bail!("a claim's status is the IPAM provider's"),
    };
    api.store_claim(claim);
    Ok(to_string(&api.claims[&key])?)
}

/// Gives a copy of the stored object, if it has the UID and the version in `preconditions`.
fn current<K: Object + Resource + Clone>(objects: &Objects<K>, key: &Key, preconditions: &Value) -> Result<K> {
    let object = objects.get(key).ok_or_else(|| refusal(404, "NotFound"))?;
    let is_met = |name: &str, actual: &Option<String>| {
        preconditions[name].as_str().is_none_or(|wanted| actual.as_deref() == Some(wanted))
    };
    if is_met("uid", &object.meta().uid) && is_met("resourceVersion", &object.meta().resource_version) {
        Ok(K::clone(object))
    } else {
        Err(refusal(409, "Conflict"))
    }
}

fn merged<K: Serialize + DeserializeOwned>(object: &K, patch: &Value) -> K {
    let mut document = json!(object);
    json_patch::merge(&mut document, patch);
    from_value(document).unwrap()
}

fn refusal(code: u16, reason: &str) -> anyhow::Error {
    kube::Error::Api(from_value(json!({"status": "Failure", "code": code, "reason": reason})).unwrap()).into()
}
