//! A reply as `redis-cli` prints it.

use std::fmt;

use super::Reply;
use crate::types::double;

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, self, 0)
    }
}

/// Writes `reply`, with `indent` spaces before each line but the first.
fn show(f: &mut fmt::Formatter<'_>, reply: &Reply, indent: usize) -> fmt::Result {
    let text = String::from_utf8_lossy;
    match reply {
        Reply::Status(line) | Reply::Verbatim { text: line, .. } => f.write_str(&text(line)),
        Reply::Error(line) => write!(f, "(error) {}", text(line)),
        Reply::Integer(number) => write!(f, "(integer) {number}"),
        Reply::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
        Reply::Null | Reply::NullArray => f.write_str("(nil)"),
        Reply::Double(number) => write!(f, "(double) {}", double::print(*number)),
        Reply::Decimal(digits) => write!(f, "(double) {}", text(digits)),
        Reply::Boolean(truth) => write!(f, "({truth})"),
        Reply::BigNumber(digits) => write!(f, "(big number) {}", text(digits)),
        Reply::Array(items) | Reply::Push(items) => {
            show_numbered(f, items, ("array", ')'), indent, show)
        }
        Reply::Set(members) => show_numbered(f, members, ("set", '~'), indent, show),
        Reply::Map(entries) | Reply::NestedMap(entries) => show_numbered(
            f,
            entries,
            ("hash", '#'),
            indent,
            |f, (name, value), indent| {
                let name = format!("{name} => ");
                f.write_str(&name)?;
                show(f, value, indent + name.len())
            },
        ),
        Reply::Pairs(pairs) => {
            show_numbered(f, pairs, ("array", ')'), indent, |f, pair, indent| {
                show(f, &pair.clone().into(), indent)
            })
        }
        Reply::Sequence(replies) => {
            let lines: Vec<String> = replies.iter().map(Reply::to_string).collect();
            f.write_str(&lines.join("\n"))
        }
    }
}

fn show_numbered<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    (kind, mark): (&str, char),
    indent: usize,
    show_item: fn(&mut fmt::Formatter<'_>, &T, usize) -> fmt::Result,
) -> fmt::Result {
    if items.is_empty() {
        return write!(f, "(empty {kind})");
    }
    let width = items.len().to_string().len();
    for (number, item) in (1usize..).zip(items) {
        if number > 1 {
            write!(f, "\n{}", " ".repeat(indent))?;
        }
        write!(f, "{number:width$}{mark} ")?;
        show_item(f, item, indent + width + 2)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_replies_display_as_in_redis_cli() {
        let reply = Reply::array([
            Reply::pairs([("a\n", 1.5)]),
            Reply::map([("name", 7)]),
            Reply::Set(Vec::new()),
            Reply::error("ERR no"),
        ]);
        let lines = [
            r#"1) 1) 1) "a\n""#,
            "      2) (double) 1.5",
            r#"2) 1# "name" => (integer) 7"#,
            "3) (empty set)",
            "4) (error) ERR no",
        ];
        assert_eq!(reply.to_string(), lines.join("\n"));
    }
}
