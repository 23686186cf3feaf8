//! From delimited text to a trace: which delimiter, which columns, and whether there is a header.
//!
//! A wrong guess would give a plausible hit ratio, so whatever does not fit is an error.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use csv::{ByteRecord, ReaderBuilder, Trim};

use crate::replay::Requests;
use crate::trace::Trace;

/// How many rows are looked at to tell the delimiter and the header.
const SAMPLE_ROWS: usize = 100;

/// Where in a row the key and the size are.
#[derive(Args, Default)]
pub struct Layout {
    /// The column of the keys: its header, or its number from 1
    #[arg(long, value_name = "COLUMN", requires = "trace")]
    pub key: Option<String>,

    /// The column of the sizes in bytes: its header, or its number from 1
    #[arg(long, value_name = "COLUMN", requires = "trace")]
    pub size: Option<String>,

    /// What separates the columns [default: whichever splits most rows alike]
    #[arg(long, ignore_case = true, requires = "trace")]
    pub delimiter: Option<Delimiter>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Delimiter {
    Tab,
    Semicolon,
    Comma,
    Bar,
    Space,
    None,
}

impl Layout {
    pub fn parse(&self, text: &[u8]) -> Result<Requests> {
        let delimiter = self.delimiter.unwrap_or_else(|| Delimiter::of(text));
        let sample: Vec<_> = delimiter.rows(text).take(SAMPLE_ROWS).collect();
        let first = sample.first().context("it is empty")?;
        let width = usual_width(&sample).0;
        let check_width = |row: &ByteRecord| {
            ensure!(
                row.len() == width,
                "line {} has {} but most have {width}: {}. If each line is one key, add \
                 `--delimiter none`",
                line_of(row, text),
                columns(row.len()),
                show(row),
            );
            Ok(())
        };
        check_width(first)?;

        let key = match &self.key {
            Some(column) => find(column, first).context("--key")?,
            None if width == 1 => 0,
            None => bail!(
                "it has {width} columns, and its first row is {}. Add `--key COLUMN` with the \
                 header or the number of the keys' column, and `--size COLUMN` if there are sizes. \
                 If each line is one key, add `--delimiter none`",
                show(first)
            ),
        };
        let size = self.size.as_ref().map(|column| find(column, first));
        let size = size.transpose().context("--size")?;
        ensure!(size != Some(key), "--key and --size name the same column");

        let (mut keys, mut sizes) = (Trace::default(), Vec::new());
        let headers = usize::from(self.has_header(&sample));
        for row in delimiter.rows(text).skip(headers) {
            let line = || line_of(&row, text);
            let spans_lines = row.as_slice().iter().any(|byte| b"\r\n".contains(byte));
            ensure!(!spans_lines, "line {} does not close its quote", line());
            check_width(&row)?;
            ensure!(!row[key].is_empty(), "line {} has no key", line());
            keys.push(&row[key]);
            if let Some(size) = size {
                let size = String::from_utf8_lossy(&row[size]);
                sizes.push(size.parse().ok().with_context(|| {
                    format!("line {} has the size {size:?}, which is not a whole number of bytes in plain digits", line())
                })?);
            }
        }
        ensure!(keys.len() > 0, "it has a header and no accesses");
        let sizes = size.map(|_| sizes);
        Ok(Requests { keys, sizes })
    }

    /// The first row is a header if a flag names one of its fields, or if it has only words and one
    /// of them stands over a column of numbers.
    fn has_header(&self, sample: &[ByteRecord]) -> bool {
        let mut flags = [&self.key, &self.size].into_iter().flatten();
        let (first, rest) = (&sample[0], &sample[1..]);
        let has_numbers = |column| {
            rest.iter()
                .all(|row| row.get(column).is_some_and(is_number))
        };
        flags.any(|column| column.parse::<usize>().is_err())
            || !rest.is_empty() && !first.iter().any(is_number) && (0..first.len()).any(has_numbers)
    }
}

impl Delimiter {
    /// The one that splits the most rows into the same number of columns, if that is over half.
    fn of(text: &[u8]) -> Self {
        let splits = Self::value_variants().iter().filter_map(|&delimiter| {
            let sample: Vec<_> = delimiter.rows(text).take(SAMPLE_ROWS).collect();
            let split = sample.iter().filter(|row| row.len() > 1).count();
            (2 * split > sample.len()).then(|| (delimiter, usual_width(&sample).1))
        });
        let best = splits.min_by_key(|&(_, alike)| Reverse(alike));
        best.map_or(Self::None, |(delimiter, _)| delimiter)
    }

    /// The rows that are not blank, with their fields trimmed.
    fn rows(self, text: &[u8]) -> impl Iterator<Item = ByteRecord> {
        let byte = match self {
            Self::Tab => b'\t',
            Self::Semicolon => b';',
            Self::Comma => b',',
            Self::Bar => b'|',
            Self::Space => b' ',
            // Text has no such byte.
            Self::None => 0,
        };
        ReaderBuilder::new()
            .delimiter(byte)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text)
            .into_byte_records()
            .map(|row| row.expect("any bytes in memory make rows"))
            .filter(|row| !row.as_slice().is_empty())
            .map(move |row| match self {
                Self::Space => without_padding(&row),
                _ => row,
            })
    }
}

/// A run of spaces is one delimiter.
fn without_padding(row: &ByteRecord) -> ByteRecord {
    let mut fields: ByteRecord = row.iter().filter(|field| !field.is_empty()).collect();
    fields.set_position(row.position().cloned());
    fields
}

/// The most common number of columns, and how many rows have it.
fn usual_width(rows: &[ByteRecord]) -> (usize, usize) {
    let alike = |width| rows.iter().filter(|row| row.len() == width).count();
    let widths = rows.iter().map(|row| (row.len(), alike(row.len())));
    widths.max_by_key(|&(_, alike)| alike).unwrap_or_default()
}

/// The index of the column with this number or header.
fn find(column: &str, first: &ByteRecord) -> Result<usize> {
    let is_named = |&index: &usize| match column.parse::<usize>() {
        Ok(number) => number == index + 1,
        Err(_) => first[index].eq_ignore_ascii_case(column.trim().as_bytes()),
    };
    match Vec::from_iter((0..first.len()).filter(is_named))[..] {
        [index] => Ok(index),
        [] => bail!("no column is {column:?}; the first row is {}", show(first)),
        _ => bail!(
            "several columns are {column:?}; give a number: {}",
            show(first)
        ),
    }
}

fn is_number(field: &[u8]) -> bool {
    field.iter().any(u8::is_ascii_digit)
        && field.iter().all(|byte| b"0123456789+-.,".contains(byte))
}

/// The row's position is that of the blank lines before it, and its count ignores a lone CR.
fn line_of(row: &ByteRecord, text: &[u8]) -> usize {
    let start = row.position().map_or(0, |it| it.byte() as usize);
    let blank = text[start..].iter().take_while(|it| b"\r\n".contains(it));
    let before = &text[..start + blank.count()];
    let count = |end| before.iter().filter(|&&byte| byte == end).count();
    1 + count(b'\n').max(count(b'\r'))
}

fn columns(count: usize) -> String {
    format!("{count} column{}", if count == 1 { "" } else { "s" })
}

/// Such as `1 "time", 2 "key"`, cut to a length that can be read.
fn show(row: &ByteRecord) -> String {
    let field = |(field, number)| {
        let start = String::from_iter(String::from_utf8_lossy(field).chars().take(60));
        format!("{number} {start:?}")
    };
    Vec::from_iter(row.iter().zip(1..=30).map(field)).join(", ")
}
