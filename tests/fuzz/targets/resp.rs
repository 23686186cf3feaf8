//! Requests, inline commands and replies, whole and in pieces, and the numbers among the arguments.

#![no_main]

use std::sync::LazyLock;

use larder::resp::{self, Protocol, ProtocolError, ReplyParser, RequestParser};
use larder::{Keyspace, Reply};
use larder_fuzz::checks::bytes;
use larder_fuzz::episodes::{self, Argv};
use larder_fuzz::{clock, keyspace, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    if let Some((cuts, stream)) = input.split_first_chunk() {
        check_requests(stream, cuts);
        check_replies(stream, cuts);
    }
});

type Parsed<T> = Result<Option<(T, usize)>, ProtocolError>;

/// All that `parse` makes of a stream that arrives in pieces of these lengths, in turn.
fn parse_all<T>(
    stream: &[u8],
    lengths: &[usize],
    mut parse: impl FnMut(&[u8]) -> Parsed<T>,
) -> (Vec<(T, usize)>, Option<ProtocolError>) {
    let (mut parsed, mut start, mut end) = (Vec::new(), 0, 0);
    let mut lengths = lengths.iter().cycle();
    loop {
        match parse(&stream[start..end]) {
            Ok(Some((item, len))) => {
                assert!(len > 0);
                start += len;
                parsed.push((item, len));
            }
            Ok(None) if end < stream.len() => end = stream.len().min(end + lengths.next().unwrap()),
            outcome => return (parsed, outcome.err()),
        }
    }
}

fn requests(stream: &[u8], lengths: &[usize]) -> (Vec<(Argv, usize)>, Option<ProtocolError>) {
    let mut parser = RequestParser::new();
    parse_all(stream, lengths, |input| {
        let request = parser.parse(input)?;
        Ok(request.map(|it| (it.arguments().map(Vec::from).collect(), it.consumed())))
    })
}

/// Replies come back encoded, since a NaN does not equal itself.
fn replies(
    stream: &[u8],
    lengths: &[usize],
    protocol: Protocol,
) -> (Vec<(Vec<u8>, usize)>, Option<ProtocolError>) {
    let mut parser = ReplyParser::new();
    parse_all(stream, lengths, |input| {
        let reply = parser.parse(input)?;
        Ok(reply.map(|(reply, len)| (encoded(&reply, protocol), len)))
    })
}

fn encoded(reply: &Reply, protocol: Protocol) -> Vec<u8> {
    let mut output = Vec::new();
    resp::encode_reply(reply, protocol, &mut output);
    output
}

fn check_requests(stream: &[u8], cuts: &[u8; 2]) {
    let whole = requests(stream, &[stream.len()]);
    assert_eq!(whole, requests(stream, &cuts.map(|it| usize::from(it) + 1)));
    for (argv, _) in &whole.0 {
        let mut again = Vec::new();
        resp::encode_request(argv, &mut again);
        let expected = vec![(argv.clone(), again.len())];
        assert_eq!(requests(&again, &[again.len()]), (expected, None));
    }
    if let Some([name, first, second]) = whole.0.first().map(|(argv, _)| &argv[..])
        && name == b"N"
    {
        check_numbers(&NUMBERS, first, second);
    }
}

fn check_replies(stream: &[u8], cuts: &[u8; 2]) {
    let protocol = [Protocol::Resp2, Protocol::Resp3][usize::from(cuts[0] % 2)];
    let whole = replies(stream, &[stream.len()], protocol);
    let lengths = cuts.map(|it| usize::from(it) + 1);
    assert_eq!(whole, replies(stream, &lengths, protocol));
    for (reply, _) in whole.0 {
        let expected = vec![(reply.clone(), reply.len())];
        assert_eq!(replies(&reply, &[reply.len()], protocol), (expected, None));
    }
}

static NUMBERS: LazyLock<Keyspace> = LazyLock::new(|| keyspace(&clock()));

/// Integers and scores are what Rust reads, and each kind of number reads back as it was printed.
fn check_numbers(db: &Keyspace, text: &[u8], other: &[u8]) {
    let mut connection = db.connect();
    let mut run = |argv: &[&[u8]]| connection.execute(argv);
    run(&[b"DEL", b"integer", b"scores"]);
    let literal = str::from_utf8(text).unwrap_or_default();

    let integer = literal.parse::<i64>().ok();
    let canonical = integer.filter(|it| it.to_string() == literal);
    assert_eq!(run(&[b"INCRBY", b"integer", text]).as_integer(), canonical);

    let float = literal.parse::<f64>().ok();
    if run(&[b"ZADD", b"scores", text, b"m"]).is_error() {
        assert!(!float.is_some_and(f64::is_normal));
    } else {
        let Reply::Double(score) = run(&[b"ZSCORE", b"scores", b"m"]) else {
            panic!("the member has no score");
        };
        assert_eq!(score, float.unwrap_or(score));
        let printed = encoded(&Reply::Double(score), Protocol::Resp3);
        let printed = printed[1..].trim_ascii_end();
        assert_eq!(str::from_utf8(printed).unwrap().parse(), Ok(score));
        let count = run(&[b"ZCOUNT", b"scores", printed, text]);
        assert_eq!(count, Reply::Integer(1));
    }
    run(&[b"ZCOUNT", b"scores", other, text]);

    run(&[b"SET", b"sum", other]);
    let sum = run(&[b"INCRBYFLOAT", b"sum", text]);
    if !sum.is_error() {
        let sum = String::from_utf8(bytes(run(&[b"GET", b"sum"]))).unwrap();
        let sum: f64 = sum.parse().unwrap();
        let addend = str::from_utf8(other).unwrap().parse::<f64>().ok();
        if let (Some(a), Some(b)) = (float, addend)
            && (a.abs() + b.abs()) < f64::MAX / 2.0
        {
            assert!((sum - (a + b)).abs() <= (a.abs() + b.abs()) * 1e-15 + 1e-17);
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut streams = Vec::from(
        [
            "SET key \"a\\x41\\n b\" 'c\\'d'\r\n\nPING\n",
            "|1\r\n+a\r\n#t\r\n>2\r\n(123\r\n=5\r\ntxt:a\r\n!1\r\ne\r\n~1\r\n,nan\r\n_\r\n",
            "N 12 -7\n",
            "N 1.5e-300 0x1.8p3\n",
            "N -inf (1\n",
            "N 0.1 123456789012345678901234567890.5\n",
            "N 4.9e-324 1e4932\n",
        ]
        .map(Vec::from),
    );
    streams.push(["*1\r\n"; resp::MAX_DEPTH].concat().into());
    for (round, commands) in episodes::all(2, 3).into_iter().enumerate() {
        let (mut requests, mut replies) = (Vec::new(), Vec::new());
        let mut connection = keyspace(&clock()).connect();
        connection.execute(["MULTI"]);
        for argv in commands.iter().rev().take(6).rev() {
            resp::encode_request(argv, &mut requests);
            connection.execute(argv);
        }
        let protocol = [Protocol::Resp2, Protocol::Resp3][round % 2];
        resp::encode_reply(&connection.execute(["EXEC"]), protocol, &mut replies);
        streams.extend([requests, replies]);
    }
    let with_cuts = |stream: &Vec<u8>| [&[1, 4], &stream[..]].concat();
    streams.iter().map(with_cuts).collect()
}
