//! What the conformance and differential tests drive: anything that answers like Redis.

/// A command's name and arguments.
pub type Argv = Vec<Vec<u8>>;

/// One command on one connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub connection: usize,
    pub argv: Argv,
}

impl Step {
    pub fn new(connection: usize, words: &[&[u8]]) -> Self {
        Self {
            connection,
            argv: words.iter().map(|word| word.to_vec()).collect(),
        }
    }

    /// The command's name in upper case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.argument(0)).to_ascii_uppercase()
    }

    /// The argument at `index`, or nothing if the command is too short.
    pub fn argument(&self, index: usize) -> &[u8] {
        self.argv.get(index).map_or(&[], Vec::as_slice)
    }

    /// The arguments that come `distance` after any of `options`, in either case.
    pub fn after(&self, options: &[&str], distance: usize) -> impl Iterator<Item = &[u8]> {
        self.argv
            .windows(distance + 1)
            .filter(|words| {
                options
                    .iter()
                    .any(|name| words[0].eq_ignore_ascii_case(name.as_bytes()))
            })
            .map(move |words| words[distance].as_slice())
    }

    /// Whether any argument is `option`, in either case.
    pub fn has(&self, option: &str) -> bool {
        self.argv
            .iter()
            .skip(1)
            .any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    }
}

/// The command whose words `line` separates with `|`. A `~` stands for a line break.
#[cfg(feature = "lua")]
pub fn step(connection: usize, line: &str) -> Step {
    let words = line.trim().split('|');
    let argv = words.map(|word| word.replace('~', "\n").into()).collect();
    Step { connection, argv }
}

/// Runs a [`step`] for each line on both servers, and lists the replies that differ.
#[cfg(feature = "lua")]
pub fn assert_same_replies(ours: &mut impl Server, theirs: &mut impl Server, lines: &str) {
    let mut differences = Vec::new();
    for line in lines.lines() {
        let replies = [ours.call(&step(0, line)), theirs.call(&step(0, line))];
        if replies[0] != replies[1] {
            differences.push((line, replies.map(|it| it.escape_ascii().to_string())));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

pub trait Server {
    /// Closes all connections and empties the keyspace.
    fn reset(&mut self);

    /// Runs a command and returns its reply as it is on the wire. A connection opens on first use.
    fn call(&mut self, step: &Step) -> Vec<u8>;

    /// Runs commands in order. A server behind a socket sends them without waiting.
    fn pipeline(&mut self, steps: &[Step]) -> Vec<Vec<u8>> {
        steps.iter().map(|step| self.call(step)).collect()
    }

    /// Resets, then opens `connections` connections that speak RESP `protocol`.
    fn start_over(&mut self, protocol: u8, connections: usize) {
        self.reset();
        if protocol == 3 {
            for connection in 0..connections {
                let reply = self.call(&Step::new(connection, &[b"HELLO", b"3"]));
                assert!(
                    reply.starts_with(b"%"),
                    "HELLO 3 gave {}",
                    reply.escape_ascii()
                );
            }
        }
    }
}
