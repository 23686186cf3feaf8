//! The arguments of an operation, and commands made from them ahead of any timing.

use std::io::Write;
use std::ops::Range;

use larder::data::Point;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::index;
use rand::{RngExt, SeedableRng};

use crate::workload;

/// How many elements each of the small collections has.
pub const SMALL: usize = 10;
/// And each of the large ones.
pub const LARGE: usize = 1000;

/// Commands in which a word such as `$member` stands for that field of an [`Input`].
///
/// `$index+9` is a sum, `$others` a word for each of them, and `$pairs` gives each the value.
pub type Template = &'static [&'static str];

/// Everything that an operation on one element may need.
pub struct Input {
    /// The element's number, below the size of the data.
    pub index: usize,
    /// Its name.
    pub member: [u8; 16],
    /// The name of another element, which may be any.
    pub other: [u8; 16],
    /// As many more as the row asks for.
    pub others: Box<[[u8; 16]]>,
    /// A name that no other input has.
    pub fresh: [u8; 16],
    /// The key of the small collection that has the element, and its name there.
    pub small: [u8; 16],
    pub field: [u8; 8],
    /// The key of the large collection that has it.
    pub large: [u8; 16],
    /// The keys of the collections after those two.
    pub next_small: [u8; 16],
    pub next_large: [u8; 16],
    /// The rest is random, so that a write is a real change.
    pub value: [u8; 16],
    pub score: f64,
    pub point: Point,
    pub bit: bool,
}

/// A seeded source of inputs for data of `size` elements.
pub struct Inputs {
    size: usize,
    others: usize,
    next_fresh: usize,
    random: Xoshiro256PlusPlus,
}

impl Inputs {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            others: 0,
            next_fresh: size,
            random: Xoshiro256PlusPlus::seed_from_u64(0),
        }
    }

    pub fn with_others(self, others: usize) -> Self {
        Self { others, ..self }
    }

    /// Every element in order, a few at a time.
    pub fn all(&mut self) -> impl Iterator<Item = Vec<Input>> {
        const STEP: usize = 1000;
        (0..self.size).step_by(STEP).map(|start| {
            let indexes = start..self.size.min(start + STEP);
            indexes.map(|index| self.input(index)).collect()
        })
    }

    /// `count` distinct elements, chosen uniformly.
    pub fn sample(&mut self, count: usize) -> Vec<Input> {
        let indexes = index::sample(&mut self.random, self.size, count);
        indexes.iter().map(|index| self.input(index)).collect()
    }

    fn input(&mut self, index: usize) -> Input {
        self.next_fresh += 1;
        let mut degrees = |range: Range<i32>| f64::from(self.random.random_range(range)) / 1e5;
        let point = Point::new(degrees(0..2_000_000), degrees(4_000_000..6_000_000));
        let mut field = *b"field:00";
        field[7] += (index % SMALL) as u8;
        Input {
            index,
            member: workload::key(index),
            other: workload::key(self.random.random_range(0..self.size)),
            others: (0..self.others)
                .map(|_| workload::key(self.random.random_range(0..self.size)))
                .collect(),
            fresh: workload::key(self.next_fresh),
            small: workload::key(index / SMALL),
            field,
            large: workload::key(index / LARGE),
            next_small: workload::key(index / SMALL + 1),
            next_large: workload::key(index / LARGE + 1),
            value: workload::key(self.random.random::<u32>() as usize),
            score: self.random.random_range(0..1_000_000_000).into(),
            point: point.expect("Europe is on the map"),
            bit: self.random.random(),
        }
    }
}

impl Input {
    fn spell(&self, word: &str, text: &mut Vec<u8>) {
        let written = match word {
            "$index" => write!(text, "{}", self.index),
            "$member" => text.write_all(&self.member),
            "$other" => text.write_all(&self.other),
            "$fresh" => text.write_all(&self.fresh),
            "$small" => text.write_all(&self.small),
            "$large" => text.write_all(&self.large),
            "$next_small" => text.write_all(&self.next_small),
            "$next_large" => text.write_all(&self.next_large),
            "$field" => text.write_all(&self.field),
            "$long" => text.write_all(workload::VALUE),
            "$value" => text.write_all(&self.value),
            "$score" => write!(text, "{}", self.score),
            "$longitude" => write!(text, "{}", self.point.longitude()),
            "$latitude" => write!(text, "{}", self.point.latitude()),
            "$bit" => write!(text, "{}", u8::from(self.bit)),
            _ => match word.strip_prefix("$index+").map(str::parse::<usize>) {
                Some(more) => write!(text, "{}", self.index + more.expect("it is a number")),
                None => text.write_all(word.as_bytes()),
            },
        };
        written.expect("a vector takes every write");
    }
}

/// A template's commands for each of some inputs.
#[derive(Default)]
pub struct Script {
    text: Vec<u8>,
    words: Vec<Range<usize>>,
    commands: Vec<Range<usize>>,
}

impl Script {
    pub fn new(template: Template, inputs: &[Input]) -> Self {
        let split = |command: &&'static str| Vec::from_iter(command.split(' '));
        let template = Vec::from_iter(template.iter().map(split));
        let mut script = Self::default();
        for input in inputs {
            for words in &template {
                script.push(words, input);
            }
        }
        script
    }

    pub fn commands(&self) -> Vec<Vec<&[u8]>> {
        let word = |range: &Range<usize>| &self.text[range.clone()];
        let words = |range: &Range<usize>| self.words[range.clone()].iter().map(word).collect();
        self.commands.iter().map(words).collect()
    }

    fn push(&mut self, words: &[&str], input: &Input) {
        let first = self.words.len();
        for &word in words {
            if let "$others" | "$pairs" = word {
                for other in &input.others {
                    self.push_word(|text| text.extend(other));
                    if word == "$pairs" {
                        self.push_word(|text| text.extend(input.value));
                    }
                }
            } else {
                self.push_word(|text| input.spell(word, text));
            }
        }
        self.commands.push(first..self.words.len());
    }

    fn push_word(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        write(&mut self.text);
        self.words.push(start..self.text.len());
    }
}
