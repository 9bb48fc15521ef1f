//! An XML tree in which names are constants and every value is escaped, so no input can change its structure.

use std::fmt::{self, Display};

use quick_xml::escape::escape;

/// An element is built by chained calls, and displays as XML.
pub(super) struct Element {
    name: &'static str,
    attributes: Vec<(&'static str, String)>,
    text: String,
    children: Vec<Element>,
}

impl Element {
    pub(super) fn new(name: &'static str) -> Self {
        Self::text(name, "")
    }

    /// Makes an element that holds text.
    pub(super) fn text(name: &'static str, text: impl Display) -> Self {
        Self { name, attributes: Vec::new(), text: text.to_string(), children: Vec::new() }
    }

    pub(super) fn attr(mut self, name: &'static str, value: impl Display) -> Self {
        self.attributes.push((name, value.to_string()));
        self
    }

    pub(super) fn attr_if(self, condition: bool, name: &'static str, value: impl Display) -> Self {
        if condition { self.attr(name, value) } else { self }
    }

    pub(super) fn optional_attr(self, name: &'static str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.attr(name, value),
            None => self,
        }
    }

    pub(super) fn child(mut self, child: Self) -> Self {
        self.children.push(child);
        self
    }

    pub(super) fn child_if(self, condition: bool, child: Self) -> Self {
        if condition { self.child(child) } else { self }
    }

    pub(super) fn optional_child(self, child: Option<Self>) -> Self {
        self.children(child)
    }

    pub(super) fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            write!(f, " {name}=\"{}\"", escape(value.as_str()))?;
        }
        if self.text.is_empty() && self.children.is_empty() {
            return f.write_str("/>");
        }
        write!(f, ">{}", escape(self.text.as_str()))?;
        for child in &self.children {
            child.fmt(f)?;
        }
        write!(f, "</{}>", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cannot_add_elements_or_attributes() {
        let xml = Element::text("name", "</name><x/>").attr("a", "\" b=\"").to_string();
        assert_eq!(xml, "<name a=\"&quot; b=&quot;\">&lt;/name&gt;&lt;x/&gt;</name>");
    }
}
