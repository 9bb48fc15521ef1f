//! Constraints that several fields share. Each is a schemars transform.

use schemars::Schema;
use serde_json::{Value, json};

fn set(schema: &mut Schema, keywords: Value) {
    if let Value::Object(keywords) = keywords {
        schema.ensure_object().extend(keywords);
    }
}

fn add_rule(schema: &mut Schema, rule: Value) {
    let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
    if let Value::Array(rules) = rules {
        rules.push(rule);
    }
}

pub(super) fn rule(rule: &str, message: &str) -> impl FnMut(&mut Schema) {
    move |schema| add_rule(schema, json!({"rule": rule, "message": message}))
}

pub(super) fn text(max: u32, pattern: &str) -> impl FnMut(&mut Schema) {
    move |schema| set(schema, json!({"minLength": 1, "maxLength": max, "pattern": pattern}))
}

/// Accepts the name of a Kubernetes object.
pub(super) fn object_name(schema: &mut Schema) {
    text(253, "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")(schema);
}

/// Accepts a name that tenants use for a pool, network or device.
pub(super) fn alias(schema: &mut Schema) {
    text(63, "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")(schema);
}

/// A zone becomes the value of a Node's label.
pub(super) fn zone(schema: &mut Schema) {
    text(63, "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")(schema);
}

/// Accepts the name of a pool, volume or network in libvirt.
pub(super) fn libvirt_name(schema: &mut Schema) {
    text(255, r"^[^/\x00-\x1f]+$")(schema);
}

pub(super) fn uuid(schema: &mut Schema) {
    schema.remove("format");
    text(36, "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")(schema);
}

pub(super) fn pci_address(schema: &mut Schema) {
    text(12, r"^[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$")(schema);
}

pub(super) fn ip_address(schema: &mut Schema) {
    set(schema, json!({"maxLength": 45}));
    rule("isIP(self)", "must be an IPv4 or IPv6 address")(schema);
}

/// Makes a list that one manager owns whole, because its order matters or its items have no key.
pub(super) fn list(max: u32) -> impl FnMut(&mut Schema) {
    move |schema| set(schema, json!({"maxItems": max, "x-kubernetes-list-type": "atomic"}))
}

pub(super) fn list_of(max: u32, mut item: impl FnMut(&mut Schema)) -> impl FnMut(&mut Schema) {
    move |schema| {
        list(max)(schema);
        if let Some(Ok(items)) = schema.get_mut("items").map(<&mut Schema>::try_from) {
            item(items);
        }
    }
}

/// Makes a list in which the API server refuses two items with the same `key`.
pub(super) fn keyed(max: u32, key: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        set(schema, json!({"maxItems": max, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}))
    }
}

pub(super) fn conditions(schema: &mut Schema) {
    keyed(32, "type")(schema);
}

/// Writes the CEL rule that a quantity is from `low` to `high`. What is no quantity is left to the type's own rule.
fn within(low: &str, high: &str) -> String {
    let is_within = format!("!q.isLessThan(quantity('{low}')) && !q.isGreaterThan(quantity('{high}'))");
    format!("!isQuantity(string(self)) || [quantity(string(self))].all(q, {is_within})")
}

pub(super) fn quantity(low: &str, high: &str) -> impl FnMut(&mut Schema) {
    move |schema| rule(&within(low, high), &format!("must be from {low} to {high}"))(schema)
}

pub(super) fn vcpus(schema: &mut Schema) {
    rule("type(self) == int || self.matches('^[0-9]+$')", "must be a whole number of vCPUs")(schema);
    quantity("1", "4096")(schema);
}

/// A bare number is bytes, which nobody means: the lower bound catches it.
fn size_rule(schema: &mut Schema, rule: String, low: &str, unit: &str) {
    let message = format!("must be from {low} to 1Pi, with a unit such as Mi or Gi");
    let suggestion = format!(
        "type(self) == int && self > 0 && self < 16777216 ? '%d is a number of bytes: did you mean %d{unit}?'.format([self, self]) : '{message}'"
    );
    add_rule(schema, json!({"rule": rule, "message": message, "messageExpression": suggestion}));
}

pub(super) fn memory(schema: &mut Schema) {
    size_rule(schema, within("16Mi", "1Pi"), "16Mi", "Mi");
}

pub(super) fn disk_size(schema: &mut Schema) {
    size_rule(schema, within("1Mi", "1Pi"), "1Mi", "Gi");
}

pub(super) fn bandwidth(schema: &mut Schema) {
    size_rule(schema, within("1Mi", "1Pi"), "1Mi", "Mi");
}

pub(super) fn size_or_zero(unit: &str) -> impl FnMut(&mut Schema) {
    let rule = within("1Mi", "1Pi").replace("all(q, ", "all(q, q == quantity('0') || ");
    move |schema| size_rule(schema, rule.clone(), "1Mi", unit)
}

/// Refuses to add, change or remove these fields of an object.
pub(super) fn frozen(fields: &[&str], message: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        for field in fields {
            let rule = format!(
                "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
            );
            add_rule(schema, json!({"rule": rule, "message": message, "fieldPath": format!(".{field}")}));
        }
    }
}

/// Refuses to change or remove `field` once it is set.
pub(super) fn frozen_once_set(field: &str) -> impl FnMut(&mut Schema) {
    let rule = format!("!has(oldSelf.{field}) || (has(self.{field}) && self.{field} == oldSelf.{field})");
    let message = "cannot change once it is set";
    move |schema| add_rule(schema, json!({"rule": rule, "message": message, "fieldPath": format!(".{field}")}))
}

/// Refuses to change or remove a cluster's endpoint, unless it is a mistyped address, which no machine can have used.
pub(super) fn endpoint_is_frozen(cluster: &mut Schema) {
    let is_same = "has(self.controlPlaneEndpoint) && self.controlPlaneEndpoint == oldSelf.controlPlaneEndpoint";
    let is_mistyped =
        "!isIP(oldSelf.controlPlaneEndpoint.host) && oldSelf.controlPlaneEndpoint.host.matches('^[0-9.]+$|:')";
    let rule = format!("!has(oldSelf.controlPlaneEndpoint) || ({is_same}) || ({is_mistyped})");
    add_rule(
        cluster,
        json!({"rule": rule, "message": "cannot change once it is set", "fieldPath": ".controlPlaneEndpoint"}),
    );
}

/// Refuses to change a machine's binding once it has run, but for the moment in which a migration has arrived.
///
/// That moment shows in a condition, which those who edit machines have no right to write.
pub(super) fn binding_moves_only_by_migration(machine: &mut Schema, condition: &str, reason: &str) {
    let is_same = "(has(self.spec.binding) ? has(oldSelf.spec.binding) && self.spec.binding == oldSelf.spec.binding \
                   : !has(oldSelf.spec.binding))";
    let has_arrived = format!(
        "has(oldSelf.status) && has(oldSelf.status.conditions) \
         && oldSelf.status.conditions.exists(c, c.type == '{condition}' && c.reason == '{reason}')"
    );
    let is_same_vm = "has(self.spec.binding) && has(oldSelf.spec.binding) \
                      && self.spec.binding.uuid == oldSelf.spec.binding.uuid \
                      && self.spec.binding.instanceType == oldSelf.spec.binding.instanceType";
    let rule = format!("!has(oldSelf.spec.providerID) || {is_same} || ({has_arrived} && {is_same_vm})");
    let message = "cannot change once providerID is set; a LibvirtMigration moves a machine";
    add_rule(machine, json!({"rule": rule, "message": message, "fieldPath": ".spec.binding"}));
}

/// Refuses the edits of a volume that would lose track of its data, cut it short, or hand it over while it is in use.
pub(super) fn volume_keeps_its_data(volume: &mut Schema) {
    let is_detached = "!has(self.machine) && !(has(oldSelf.binding) && has(oldSelf.binding.attachment))";
    for (field, rule, message) in [
        (
            ".binding",
            "!has(oldSelf.binding) || (has(self.binding) && self.binding.uuid == oldSelf.binding.uuid)".to_owned(),
            "cannot be removed or replaced, since it says where the data is",
        ),
        (
            ".size",
            "!has(self.binding) || self.size == oldSelf.size || !isQuantity(string(self.size)) \
             || !quantity(string(self.size)).isLessThan(quantity(string(oldSelf.size))) \
             || !quantity(string(self.size)).isLessThan(quantity(string(self.binding.size)))"
                .to_owned(),
            "cannot shrink",
        ),
        (
            ".clusterName",
            format!("self.clusterName == oldSelf.clusterName || ({is_detached})"),
            "can change only while the volume is detached",
        ),
    ] {
        add_rule(volume, json!({"rule": rule, "message": message, "fieldPath": field}));
    }
}
