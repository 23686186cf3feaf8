//! The first line of a script or of a function library, which is where a library gets its name.

use super::quoting;

/// Redis's complaint about the name of a library, and of a function too.
pub(crate) const NAME_RULE: &str = "Library names can only contain letters, numbers, or \
    underscores(_) and must be at least one character long";

pub(crate) fn line(source: &[u8]) -> Option<&[u8]> {
    let shebang = source.starts_with(b"#!").then_some(source)?;
    Some(&shebang[..memchr::memchr(b'\n', shebang)?])
}

pub(crate) fn split_words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut text, mut words) = (Vec::new(), Vec::new());
    quoting::split(line, &mut text, &mut words)?;
    Some(words.into_iter().map(|word| text[word].into()).collect())
}

/// The name that a library gives itself, or Redis's words for what is wrong.
pub(crate) fn library_name(source: &[u8]) -> Result<Vec<u8>, Vec<u8>> {
    if !source.starts_with(b"#!") {
        return Err("Missing library metadata".into());
    }
    let words = line(source).and_then(split_words).unwrap_or_default();
    let (engine, options) = words.split_first().ok_or("Invalid library metadata")?;
    let mut name = None;
    for option in options {
        let (_, value) = option
            .split_at_checked("name=".len())
            .filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
            .ok_or_else(|| [b"Invalid metadata value given: ", &option[..]].concat())?;
        if name.replace(value).is_some() {
            return Err("Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("Library name was not given")?;
    if !is_valid_name(name) {
        return Err(NAME_RULE.into());
    }
    if !engine.eq_ignore_ascii_case(b"#!lua") {
        return Err([b"Engine '", &engine[2..], b"' not found"].concat());
    }
    Ok(name.into())
}

pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    !name.is_empty() && name.iter().all(is_allowed)
}
