//! Reads the files in `grammar/`, which say what commands look like.
//!
//! A line is a comment (`#`), a term (`name = pattern`), or a command, which is a pattern that
//! starts with the command's name. A command may have several lines. One marked `+` also creates
//! the data that an episode starts with. Terms are shared by all files.
//!
//! | pattern | gives |
//! |---|---|
//! | `WORD`, `'(a \x00'` | that argument |
//! | `';'` | the end of one command; the next follows on the same connection |
//! | `$name` | the term; `$lifetime`, `$serial`, `$wide` and `$huge` are built in |
//! | `-5..20` | an integer in that range, ends included |
//! | `a~b` | both, joined into one argument |
//! | `(a b \| 3* c)` | one of the alternatives; `3*` is a weight, and may also start a command |
//! | `[a \| b]` | one of them, or nothing |
//! | `{a}` | one to four times |
//! | `#{a}` | the same, after the number of times |
//! | `={a}` | as many times as the last repetition |
//! | `!{a}` | a burst: in a large episode, about as many times as a packed collection can hold |

use std::collections::HashMap;
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::vec;

const FILES: &[(&str, &str)] = &[
    ("terms", include_str!("grammar/terms.txt")),
    ("string", include_str!("grammar/string.txt")),
    ("generic", include_str!("grammar/generic.txt")),
    ("transactions", include_str!("grammar/transactions.txt")),
    #[cfg(feature = "lua")]
    ("scripting", include_str!("grammar/scripting.txt")),
    ("server", include_str!("grammar/server.txt")),
    ("list", include_str!("grammar/list.txt")),
    ("blocking", include_str!("grammar/blocking.txt")),
    ("hash", include_str!("grammar/hash.txt")),
    ("set", include_str!("grammar/set.txt")),
    ("sorted-set", include_str!("grammar/sorted-set.txt")),
    ("bitmap", include_str!("grammar/bitmap.txt")),
    ("hyperloglog", include_str!("grammar/hyperloglog.txt")),
    ("geo", include_str!("grammar/geo.txt")),
    ("stream", include_str!("grammar/stream.txt")),
];

pub enum Pattern {
    Literal(Vec<u8>),
    Term(&'static str),
    Integer(RangeInclusive<i64>),
    Joined(Box<Pattern>, Box<Pattern>),
    Sequence(Vec<Pattern>),
    Choice(Vec<(u32, Pattern)>),
    Optional(Box<Pattern>),
    Repeated(Times, Box<Pattern>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Times {
    Few,
    Counted,
    AsBefore,
    Burst,
}

/// One way to call a command.
pub struct Line {
    pub group: &'static str,
    pub name: &'static str,
    pub weight: u32,
    pub creates_data: bool,
    pub pattern: Pattern,
}

pub struct Grammar {
    pub lines: Vec<Line>,
    pub terms: HashMap<&'static str, Pattern>,
}

impl Grammar {
    /// The commands that work on data.
    pub fn load() -> Self {
        Self::parse(FILES)
    }

    /// `files` has the text of each group, after its name.
    pub fn parse(files: &[(&'static str, &'static str)]) -> Self {
        let mut grammar = Self {
            lines: Vec::new(),
            terms: HashMap::new(),
        };
        for (group, file) in files {
            for text in file
                .lines()
                .filter(|text| !text.is_empty() && !text.starts_with('#'))
            {
                grammar
                    .add(group, text)
                    .unwrap_or_else(|| panic!("bad line in {group}: {text}"));
            }
        }
        grammar
    }

    fn add(&mut self, group: &'static str, text: &'static str) -> Option<()> {
        if let Some((name, definition)) = text.split_once(" = ") {
            let pattern = choice(&mut tokens(definition)?, None)?;
            return self.terms.insert(name, pattern).is_none().then_some(());
        }
        let tokens = &mut tokens(text)?;
        let creates_data = tokens.next_if_eq(&"+").is_some();
        let weight = weight(tokens);
        let name = *tokens.peek()?;
        self.lines.push(Line {
            group,
            name,
            weight,
            creates_data,
            pattern: choice(tokens, None)?,
        });
        Some(())
    }
}

type Tokens = Peekable<vec::IntoIter<&'static str>>;

fn tokens(mut text: &'static str) -> Option<Tokens> {
    const PUNCTUATION: [char; 9] = [' ', '(', ')', '[', ']', '{', '}', '|', '~'];
    let mut tokens = Vec::new();
    while !text.is_empty() {
        let len = match text.as_bytes() {
            [b'\'', ..] => text[1..].find('\'')? + 2,
            [b'#' | b'=' | b'!', b'{', ..] => 2,
            _ => text.find(PUNCTUATION).unwrap_or(text.len()).max(1),
        };
        tokens.push(&text[..len]);
        text = text[len..].trim_start();
    }
    Some(tokens.into_iter().peekable())
}

fn weight(tokens: &mut Tokens) -> u32 {
    let weight = tokens
        .peek()
        .and_then(|token| token.strip_suffix('*')?.parse().ok());
    weight.inspect(|_| _ = tokens.next()).unwrap_or(1)
}

/// Reads alternatives, and the `close` that ends them.
fn choice(tokens: &mut Tokens, close: Option<&str>) -> Option<Pattern> {
    let mut alternatives = Vec::new();
    loop {
        let weight = weight(tokens);
        let mut parts = Vec::new();
        while !matches!(tokens.peek(), None | Some(&("|" | ")" | "]" | "}"))) {
            parts.push(part(tokens)?);
        }
        alternatives.push((weight, Pattern::Sequence(parts)));
        if tokens.next_if_eq(&"|").is_none() {
            return (tokens.next() == close).then_some(Pattern::Choice(alternatives));
        }
    }
}

fn part(tokens: &mut Tokens) -> Option<Pattern> {
    let token = tokens.next()?;
    let mut until = |close| choice(tokens, Some(close)).map(Box::new);
    let first = match token {
        "(" => *until(")")?,
        "[" => Pattern::Optional(until("]")?),
        "{" => Pattern::Repeated(Times::Few, until("}")?),
        "#{" => Pattern::Repeated(Times::Counted, until("}")?),
        "={" => Pattern::Repeated(Times::AsBefore, until("}")?),
        "!{" => Pattern::Repeated(Times::Burst, until("}")?),
        word => atom(word)?,
    };
    Some(match tokens.next_if_eq(&"~") {
        Some(_) => Pattern::Joined(first.into(), part(tokens)?.into()),
        None => first,
    })
}

fn atom(word: &'static str) -> Option<Pattern> {
    Some(if let Some(name) = word.strip_prefix('$') {
        Pattern::Term(name)
    } else if let Some(quoted) = word.strip_prefix('\'') {
        let mut pieces = quoted.strip_suffix('\'')?.split("\\x");
        let mut bytes = Vec::from(pieces.next()?);
        for piece in pieces {
            let (hex, rest) = piece.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(hex, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        Pattern::Literal(bytes)
    } else if let Some((low, high)) = word.split_once("..") {
        Pattern::Integer(low.parse().ok()?..=high.parse().ok()?)
    } else {
        Pattern::Literal(word.into())
    })
}
