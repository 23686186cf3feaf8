//! Durations and sizes as people write them.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

/// Text, or a whole number as its text. A format may give either for the same setting.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Self)
    }
}

struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number with its unit, such as \"30s\" or \"64 MiB\"")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.trim().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

impl Text {
    fn duration<E: Error>(self) -> Result<Duration, E> {
        let Self(text) = self;
        let flaw = match &*text {
            _ if text.eq_ignore_ascii_case("never") => return Ok(Duration::MAX),
            // To `humantime`, `5M` is five months.
            _ if text
                .split(|c: char| !c.is_alphabetic())
                .any(|unit| unit == "M") =>
            {
                "write `m` for minutes, or `months`".into()
            }
            _ => match humantime::parse_duration(&text.to_lowercase()) {
                Ok(duration) => return Ok(duration),
                Err(error) => error.to_string(),
            },
        };
        Err(E::custom(format_args!(
            "{text:?} is not a duration such as \"30s\" or \"1h 30m\": {flaw}"
        )))
    }

    fn size<T: TryFrom<u64>, E: Error>(self) -> Result<T, E> {
        let Self(text) = self;
        let flaw = match text.parse().map(|ByteSize(bytes)| T::try_from(bytes)) {
            Ok(Ok(bytes)) => return Ok(bytes),
            Ok(Err(_)) => "it is too large".into(),
            Err(error) => error,
        };
        Err(E::custom(format_args!(
            "{text:?} is not a size such as \"64 MiB\": {flaw}"
        )))
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Text::deserialize(from)?.duration()
}

pub(super) fn optional_duration<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    Option::deserialize(from)?.map(Text::duration).transpose()
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Text::deserialize(from)?.size()
}

pub(super) fn optional_size<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(from)?.map(Text::size).transpose()
}
