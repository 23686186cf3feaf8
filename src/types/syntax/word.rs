//! Bytes as one word of text for people, from which the bytes can be told exactly.

use std::fmt::{self, Write};

/// Displays plain ASCII as it is, and anything else in quotes with `redis-cli`'s escapes.
///
/// Beyond ASCII, letters and digits stay readable and the rest is escaped byte by byte.
pub(crate) struct Word<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
        if !self.0.is_empty() && self.0.iter().all(is_plain) {
            return self.0.escape_ascii().fmt(f);
        }
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for symbol in chunk.valid().chars() {
                if symbol.is_alphanumeric() || symbol == '\'' {
                    f.write_char(symbol)?;
                } else {
                    let mut bytes = [0; 4];
                    let bytes = symbol.encode_utf8(&mut bytes).as_bytes();
                    bytes.escape_ascii().fmt(f)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_be_misread_is_quoted() {
        let shown = |bytes: &[u8]| Word(bytes).to_string();
        assert_eq!(shown(b"user:{1}"), "user:{1}");
        assert_eq!(shown(b""), r#""""#);
        assert_eq!(shown(b"it's \"so\"\\\n"), r#""it's \"so\"\\\n""#);
        assert_eq!(shown("Åse\u{202e}".as_bytes()), r#""Åse\xe2\x80\xae""#);
        assert_eq!(shown(b"\0\xff"), r#""\x00\xff""#);
    }
}
