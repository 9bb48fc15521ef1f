//! Suggestions for a name that was mistyped.

/// Returns at most `count` of the `known` names, beginning with the one that is most like `name`.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>, count: usize) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let mut names: Vec<_> = known.into_iter().collect();
    names.sort_by_cached_key(|other| strsim::damerau_levenshtein(&name, &other.to_lowercase()));
    names.truncate(count);
    names
}

/// Writes the end of a sentence that has said that there is no such name.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(name, known, 3)[..] {
        [] => "none is defined yet".to_owned(),
        [only] => format!("the nearest name is {only}"),
        ref names => format!("the nearest names are {}", names.join(", ")),
    }
}
