//! Glob patterns, as KEYS matches them: `*`, `?`, `[a-z]`, `[^abc]` and `\` to escape.
//!
//! Every pattern is valid. Only the latest `*` is ever retried, so a match takes constant space
//! and at worst the product of the two lengths in time.

/// Redis matches nothing once it has to look past this many runs of `*`.
const MAX_STARS: usize = 1000;

/// Whether `pattern` matches the whole of `text`.
pub(crate) fn matches(pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() {
        // Redis lets no run of stars match the empty key, but treats a lone one as "all keys".
        return matches!(pattern, b"" | b"*");
    }
    let Some((mut pattern, mut text)) = match_to_star(pattern, text) else {
        return false;
    };
    if pattern.is_empty() {
        return text.is_empty();
    }
    for stars in 1.. {
        while let [b'*', rest @ ..] = pattern {
            pattern = rest;
        }
        if pattern.is_empty() {
            return true;
        }
        if stars > MAX_STARS {
            break;
        }
        let (width, is_last) = measure_to_star(pattern);
        let Some(slack) = text.len().checked_sub(width) else {
            break;
        };
        if is_last {
            return match_to_star(pattern, &text[slack..]).is_some();
        }
        // The earliest fit leaves the most text for the rest of the pattern.
        match (0..=slack).find_map(|skip| match_to_star(pattern, &text[skip..])) {
            Some(rest) => (pattern, text) = rest,
            None => break,
        }
    }
    false
}

/// Matches the pattern up to its next `*` against the start of `text`. Returns the rest of both.
fn match_to_star<'p, 't>(
    mut pattern: &'p [u8],
    mut text: &'t [u8],
) -> Option<(&'p [u8], &'t [u8])> {
    while !matches!(pattern, [] | [b'*', ..]) {
        let (accepted, rest) = match_byte(pattern, *text.split_off_first()?);
        if !accepted {
            return None;
        }
        pattern = rest;
    }
    Some((pattern, text))
}

/// How many bytes the pattern matches up to its next `*`, and whether it ends there instead.
fn measure_to_star(mut pattern: &[u8]) -> (usize, bool) {
    let mut width = 0;
    while !matches!(pattern, [] | [b'*', ..]) {
        (_, pattern) = match_byte(pattern, 0);
        width += 1;
    }
    (width, pattern.is_empty())
}

/// Whether the pattern's first element accepts `byte`, and the pattern after that element.
fn match_byte(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (listed, rest) = match_class(class, byte);
            (!listed, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// Whether the class lists `byte`, and what follows the class. An unclosed class runs to the end.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut listed = false;
    loop {
        let (first, last, rest) = match class {
            [] => return (listed, class),
            [b']', rest @ ..] => return (listed, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [first, b'-', last, rest @ ..] => (first, last, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        // A range may run either way, and Redis orders its bytes as signed.
        let (first, last) = (first.cast_signed(), last.cast_signed());
        listed |= (first.min(last)..=first.max(last)).contains(&byte.cast_signed());
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_in_redis() {
        let cases: &[(&[u8], &[u8], bool)] = &[
            (b"h?llo", b"hello", true),
            (b"h*llo", b"hllo", true),
            (b"h*l*o", b"hello!", false),
            (b"a**", b"a", true),
            (b"a", b"ab", false),
            (b"h[^e]llo", b"hello", false),
            (b"[z-a]", b"m", true),
            (b"[ab", b"b", true),
            (b"[]", b"]", false),
            (b"[^", b"x", true),
            (b"[a-]", b"^", true),
            (b"[\\]]", b"]", true),
            (b"*[*]", b"a*", true),
            (b"\\*", b"a", false),
            (b"a\\", b"a\\", true),
            (b"[a-\xff]", b"z", false),
            (b"[a-\xff]", b"A", true),
            (b"", b"", true),
            (b"*", b"", true),
            (b"**", b"", false),
        ];
        for &(pattern, text, expected) in cases {
            let shown = pattern.escape_ascii();
            assert_eq!(matches(pattern, text), expected, "{shown}");
        }
    }

    #[test]
    fn many_stars_do_not_backtrack() {
        let pattern = "a*".repeat(500) + "b";
        assert!(!matches(pattern.as_bytes(), &[b'a'; 100_000]));
    }

    #[test]
    fn more_than_a_thousand_stars_match_nothing() {
        let text = [b'a'; 2000];
        assert!(matches(&b"*a".repeat(1000), &text));
        assert!(!matches(&b"*a".repeat(1001), &text));
    }
}
