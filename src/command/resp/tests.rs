//! The expected bytes and error texts are those of Redis 8.8.0.

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use super::*;

fn encoded(reply: &Reply, protocol: Protocol) -> Vec<u8> {
    let mut output = Vec::new();
    encode_reply(reply, protocol, &mut output);
    output
}

type Parsed = Result<Option<(Vec<Vec<u8>>, usize)>, ProtocolError>;

fn request(parser: &mut RequestParser, input: &[u8]) -> Parsed {
    let request = parser.parse(input)?;
    Ok(request.map(|it| (it.arguments().map(Vec::from).collect(), it.consumed())))
}

/// Feeds `input` a byte at a time, until there is a result.
fn trickle<T>(
    input: &[u8],
    mut parse: impl FnMut(&[u8]) -> Result<Option<T>, ProtocolError>,
) -> Result<Option<T>, ProtocolError> {
    (0..=input.len())
        .find_map(|len| parse(&input[..len]).transpose())
        .transpose()
}

#[test]
fn each_reply_has_its_bytes_in_both_protocols_and_parses_back() {
    let one_pair = || vec![("a".into(), 1.into())];
    for (reply, resp2, resp3) in [
        (Reply::ok(), "+OK\n", "+OK\n"),
        (Reply::error("ERR a\r\n+b"), "-ERR a  +b\n", "-ERR a  +b\n"),
        (
            i64::MIN.into(),
            ":-9223372036854775808\n",
            ":-9223372036854775808\n",
        ),
        ("".into(), "$0\n\n", "$0\n\n"),
        (Reply::Null, "$-1\n", "_\n"),
        (Reply::NullArray, "*-1\n", "_\n"),
        (1.5.into(), "$3\n1.5\n", ",1.5\n"),
        (f64::NEG_INFINITY.into(), "$4\n-inf\n", ",-inf\n"),
        (
            Reply::Decimal("599999999999999991".into()),
            "$18\n599999999999999991\n",
            ",599999999999999991\n",
        ),
        (Reply::Boolean(true), ":1\n", "#t\n"),
        (Reply::BigNumber("12".into()), "$2\n12\n", "(12\n"),
        (Reply::text("hi"), "$2\nhi\n", "=6\ntxt:hi\n"),
        (Reply::array([Reply::Array(vec![])]), "*1\n*0\n", "*1\n*0\n"),
        (Reply::set([1]), "*1\n:1\n", "~1\n:1\n"),
        (Reply::Push(vec![1.into()]), "*1\n:1\n", ">1\n:1\n"),
        (Reply::Map(one_pair()), "*2\n$1\na\n:1\n", "%1\n$1\na\n:1\n"),
        (
            Reply::NestedMap(one_pair()),
            "*1\n*2\n$1\na\n:1\n",
            "%1\n$1\na\n:1\n",
        ),
        (
            Reply::Pairs(one_pair()),
            "*2\n$1\na\n:1\n",
            "*1\n*2\n$1\na\n:1\n",
        ),
    ] {
        for (protocol, wire) in [(Protocol::Resp2, resp2), (Protocol::Resp3, resp3)] {
            let wire = wire.replace('\n', "\r\n").into_bytes();
            assert_eq!(encoded(&reply, protocol), wire, "{reply:?}");
            let mut parser = ReplyParser::new();
            let (parsed, len) = trickle(&wire, |input| parser.parse(input))
                .unwrap()
                .unwrap();
            assert_eq!((len, encoded(&parsed, protocol)), (wire.len(), wire));
        }
    }
}

#[test]
fn a_sequence_has_no_frame_of_its_own() {
    assert_eq!(encoded(&Reply::SILENCE, Protocol::Resp2), b"");
    let two = Reply::Sequence(vec![1.into(), 2.into()]);
    assert_eq!(encoded(&two, Protocol::Resp3), b":1\r\n:2\r\n");
}

#[test]
fn requests_split_as_in_redis() {
    let cases: [(&str, &[&str]); 11] = [
        ("*2\r\n$1\r\na\r\n$2\r\n\r\n\r\n", &["a", "\r\n"]),
        ("*0\r\n", &[]),
        ("*-5\r\n", &[]),
        ("*1\rx$4\rxPINGxx", &["PING"]),
        (" \r\n", &[]),
        ("a\tb\rc\r\n", &["a", "b", "c"]),
        ("a\"b c\" \"\"\n", &["ab c", ""]),
        ("\"\\x41\\xg\\n\\a\\b\\q\\\"\"\n", &["Axg\n\x07\x08q\""]),
        ("'a\\'b\\n'\n", &["a'b\\n"]),
        ("\x0b\x0ca\x0bb\n", &["a\x0bb"]),
        ("\"a\"\x0b\n", &["a"]),
    ];
    let mut parser = RequestParser::new();
    for (input, words) in cases {
        let words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
        let pipelined = format!("{input}PING\r\n");
        assert_eq!(
            request(&mut parser, pipelined.as_bytes()),
            Ok(Some((words, input.len())))
        );
    }
}

#[test]
fn bad_requests_get_the_errors_of_redis() {
    let endless = |start: &str| format!("{start}{}", "1".repeat(MAX_LINE_LEN)).into_bytes();
    let cases: [(&[u8], &[u8]); 14] = [
        (b"*\r\n", b"invalid multibulk length"),
        (b"*01\r\n", b"invalid multibulk length"),
        (b"*-0\r\n", b"invalid multibulk length"),
        (b"*2147483648\r\n", b"invalid multibulk length"),
        (b"*1\r\n$-1\r\n", b"invalid bulk length"),
        (b"*1\r\n$536870913\r\n", b"invalid bulk length"),
        (b"*1\r\n\r\n", b"expected '$', got ' '"),
        (b"*1\r\n\xff\r\n", b"expected '$', got '\xff'"),
        (b"\"a\n", b"unbalanced quotes in request"),
        (b"\"a\"b\n", b"unbalanced quotes in request"),
        (b"\"a\\\n", b"unbalanced quotes in request"),
        (&endless("*"), b"too big mbulk count string"),
        (&endless("*1\r\n$"), b"too big bulk count string"),
        (&endless("a"), b"too big inline request"),
    ];
    let mut parser = RequestParser::new();
    for (input, text) in cases {
        let error = trickle(input, |input| request(&mut parser, input)).unwrap_err();
        let line = [b"-ERR Protocol error: ", text, b"\r\n"].concat();
        assert_eq!(encoded(&error.into(), Protocol::Resp2), line);
    }
}

#[test]
fn a_huge_length_only_waits_for_more() {
    assert_eq!(
        request(
            &mut RequestParser::new(),
            b"*2147483647\r\n$536870912\r\nab"
        ),
        Ok(None)
    );
    let nested = "*2147483647\r\n".repeat(MAX_DEPTH) + "$536870912\r\nab";
    assert_eq!(ReplyParser::new().parse(nested.as_bytes()), Ok(None));
}

#[test]
fn replies_past_the_depth_limit_are_refused() {
    let nested = "*1\r\n".repeat(MAX_DEPTH + 1);
    assert_eq!(
        ReplyParser::new().parse(nested.as_bytes()),
        Err(ProtocolError::TooDeep)
    );
}

#[test]
fn attributes_are_skipped() {
    let input = b"*1\r\n|1\r\n+ttl\r\n:5\r\n:7\r\n";
    assert_eq!(
        ReplyParser::new().parse(input),
        Ok(Some((Reply::array([7]), input.len())))
    );
}

/// Starting over at each byte would take billions of steps here.
#[test]
fn a_long_message_may_arrive_a_byte_at_a_time() {
    let mut input = Vec::new();
    encode_request(&vec!["word"; 30_000], &mut input);
    let (mut requests, mut replies) = (RequestParser::new(), ReplyParser::new());
    let (arguments, _) = trickle(&input, |input| request(&mut requests, input))
        .unwrap()
        .unwrap();
    let (reply, _) = trickle(&input, |input| replies.parse(input))
        .unwrap()
        .unwrap();
    assert_eq!(arguments.len(), 30_000);
    assert_eq!(reply, arguments.into());
}

#[test]
fn any_input_parses_the_same_however_it_is_split() {
    let pieces: Vec<_> =
        "*1\r\n,*2\r\n,$1\r\n,%1\r\n,|0\r\n,=4\r\n,:,*,$,-,1,a,\r\n,\r,\n, ,\",',\\,x"
            .split(',')
            .collect();
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let len = rng.random_range(1..10);
        let input: String = (0..len)
            .map(|_| *pieces.choose(&mut rng).unwrap())
            .collect();
        let input = input.as_bytes();
        let (mut requests, mut replies) = (RequestParser::new(), ReplyParser::new());
        let whole = request(&mut RequestParser::new(), input);
        assert_eq!(trickle(input, |input| request(&mut requests, input)), whole);
        assert_eq!(
            trickle(input, |input| replies.parse(input)),
            ReplyParser::new().parse(input)
        );
    }
}
