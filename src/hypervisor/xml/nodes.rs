//! Finding the elements of a parsed document.

use roxmltree::Node;

pub(super) fn children<'a, 'input>(
    parent: Node<'a, 'input>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    parent.children().filter(move |node| node.has_tag_name(name))
}

pub(super) fn child<'a, 'input>(parent: Node<'a, 'input>, name: &'static str) -> Option<Node<'a, 'input>> {
    children(parent, name).next()
}

/// Returns the domain's devices of one kind.
pub(super) fn devices<'a, 'input>(
    domain: Node<'a, 'input>,
    kind: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    children(domain, "devices").flat_map(move |devices| children(devices, kind))
}
