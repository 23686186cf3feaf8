//! Serde types as strings and as elements.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Debug;
use std::net::IpAddr;
use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    age: u8,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Chain {
    End,
    Link(Box<Chain>),
}

fn ann() -> User {
    User {
        name: "Ann".into(),
        age: 42,
    }
}

fn chain(links: usize) -> Chain {
    (0..links).fold(Chain::End, |rest, _| Chain::Link(rest.into()))
}

fn why_unreadable<T: DeserializeOwned>(bytes: &[u8]) -> String {
    match Bytes::from(bytes).parse::<Serde<T>>() {
        Err(Error::Conversion(reason)) => reason.into(),
        _ => panic!("the bytes were not refused"),
    }
}

#[test]
fn a_value_comes_back_from_a_string_and_from_collections() -> Result<()> {
    let db = Keyspace::new();
    let bytes = Serde(ann()).encode()?;
    db.set("string", &bytes)?;
    db.hset("hash", [(&bytes, &bytes)])?;
    db.rpush("list", [&bytes])?;
    db.sadd("set", [&bytes])?;
    db.zadd("board", [(1.0, &bytes)])?;
    assert_eq!(db.lindex_as("list", 0)?, Some(Serde(ann())));
    assert_eq!(db.smembers("set")?[0].parse(), Ok(Serde(ann())));
    assert_eq!(db.zscore("board", Serde(ann()).encode()?)?, Some(1.0));
    assert_eq!(db.get_as("string")?, Some(Serde(ann())));
    assert_eq!(db.hget_as("hash", &bytes)?, Some(Serde(ann())));
    assert_eq!(db.hkeys("hash")?[0].parse(), Ok(Serde(ann())));
    Ok(())
}

#[test]
fn the_format_is_messagepack_with_field_names() {
    assert_eq!(
        Serde(ann()).encode().unwrap(),
        b"\x82\xa4name\xa3Ann\xa3age\x2a"
    );
}

#[test]
fn old_values_survive_reordered_and_added_fields() -> Result<()> {
    #[derive(Deserialize)]
    struct Newer {
        city: Option<String>,
        age: u32,
        name: String,
    }
    let Serde(Newer { city, age, name }) = Serde(ann()).encode()?.parse()?;
    assert_eq!((city, age, &*name), (None, 42, "Ann"));
    Ok(())
}

#[test]
fn other_bytes_give_the_type_and_the_reason() {
    let reason = why_unreadable::<User>(b"\x81\xa4name\xa3Ann");
    assert!(reason.contains("User") && reason.contains("missing field `age`"));
    assert!(why_unreadable::<u32>(b"4711").contains("bytes follow"));
    assert!(why_unreadable::<u32>(b"").contains("u32"));
}

#[cfg(unix)]
#[test]
fn a_value_that_refuses_to_be_serialized_is_an_error() {
    use std::os::unix::ffi::OsStringExt;
    let path = std::path::PathBuf::from(std::ffi::OsString::from_vec(vec![0xff]));
    assert!(
        matches!(Serde(path).encode(), Err(Error::Encoding(reason)) if reason.contains("UTF-8"))
    );
}

#[test]
fn forged_lengths_are_refused() {
    for marker in [0xc6, 0xc9, 0xdb, 0xdd, 0xdf] {
        let forged = [marker, 0xff, 0xff, 0xff, 0xff, 1, 1];
        why_unreadable::<Vec<u64>>(&forged);
        why_unreadable::<String>(&forged);
        why_unreadable::<BTreeMap<u8, u8>>(&forged);
    }
}

#[test]
fn deep_nesting_is_refused_in_sequences_and_in_enums() {
    assert!(why_unreadable::<serde_json::Value>(&[0x91; 1 << 20]).contains("depth"));
    assert!(why_unreadable::<Chain>(&b"\x81\xa4Link".repeat(1 << 18)).contains("depth"));
}

#[test]
fn only_what_can_be_read_back_is_encoded() -> Result<()> {
    assert_eq!(Serde(chain(128)).encode()?.parse(), Ok(Serde(chain(128))));
    assert!(matches!(
        Serde(chain(129)).encode(),
        Err(Error::Encoding(_))
    ));
    let awkward = (
        u128::MAX,
        i128::MIN,
        'ß',
        (),
        Some(f64::MAX),
        vec![0_u8, 255],
    );
    assert_eq!(Serde(&awkward).encode()?.parse(), Ok(Serde(awkward)));
    Ok(())
}

#[test]
fn damaged_bytes_decode_or_give_a_conversion_error() {
    type Value = (Vec<User>, Chain, BTreeMap<u16, f32>);
    let value: Value = (vec![ann(), ann()], chain(3), [(300, 1.5)].into());
    let intact = Serde(value).encode().unwrap();
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..5000 {
        let mut bytes = intact.to_vec();
        bytes[rng.random_range(0..intact.len())] = rng.random();
        let decoded = Bytes::from(bytes).parse::<Serde<Value>>();
        assert!(matches!(decoded, Ok(_) | Err(Error::Conversion(_))));
    }
}

#[track_caller]
fn assert_comes_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(Serde(&value).encode().unwrap().parse(), Ok(Serde(value)));
}

#[test]
fn a_some_that_holds_a_null_is_not_none() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Nickname(Option<String>);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Patch {
        nickname: Option<Nickname>,
        extra: Option<serde_json::Value>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Request {
        Flat {
            #[serde(flatten)]
            patch: Patch,
        },
    }
    let patch = || Patch {
        nickname: Some(Nickname(None)),
        extra: Some(serde_json::Value::Null),
    };
    assert_comes_back([None, Some(None), Some(Some(None)), Some(Some(Some(7)))]);
    assert_comes_back([None, Some(())]);
    assert_comes_back(patch());
    assert_comes_back(Request::Flat { patch: patch() });

    let stored = Serde((None::<u8>, Some(1), Some(None::<u8>)))
        .encode()
        .unwrap();
    assert_eq!(stored, b"\x93\xc0\x01\xd7lSomeNil\x01");
    why_unreadable::<(Option<u8>, Option<u8>, Option<u8>)>(&stored);
}

#[test]
fn every_shape_is_written_as_rmp_serde_does_and_read_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "of")]
    enum Tagged {
        Nobody,
        Somebody(User),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "_ExtStruct")]
    struct Extension((i8, CString));
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Bare,
        Signed(i8, i16, i32, i64, i128),
        Unsigned(u8, u16, u32, u64, u128),
        Named { unit: (), tagged: [Tagged; 2] },
        Foreign(Duration, Extension, f32, char),
        Map(BTreeMap<String, Vec<bool>>),
    }
    let extension = Extension((5, c"bytes".into()));
    let shapes = vec![
        Shape::Bare,
        Shape::Signed(i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        Shape::Unsigned(u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX),
        Shape::Named {
            unit: (),
            tagged: [Tagged::Nobody, Tagged::Somebody(ann())],
        },
        Shape::Foreign(Duration::MAX, extension, f32::INFINITY, '€'),
        Shape::Map([("å".repeat(200), vec![true; 20])].into()),
    ];
    let bytes = Serde(&shapes).encode().unwrap();
    assert_eq!(bytes, rmp_serde::to_vec_named(&shapes).unwrap());
    (0..bytes.len()).for_each(|len| _ = why_unreadable::<Vec<Shape>>(&bytes[..len]));
    assert_comes_back(shapes);
    assert!(why_unreadable::<(u8,)>(b"\x92\x01\x02").contains("more elements"));
}

#[test]
fn a_type_that_only_wraps_itself_takes_bounded_stack() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Count(Option<Box<Count>>);
    let count = |to| (0..to).fold(Count(None), |less, _| Count(Some(less.into())));
    assert_comes_back(count(128));
    assert!(matches!(
        Serde(count(129)).encode(),
        Err(Error::Encoding(_))
    ));
    assert!(why_unreadable::<Count>(b"\x01").contains("depth"));
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Holder<T> {
    value: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Job { value: T },
}

/// Tries `value` by itself, and in each place that serde reads through its buffer.
#[track_caller]
fn assert_comes_back_as_from_json<T>(value: T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug + Clone,
{
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged<T> {
        Only(T),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat<T> {
        beside: T,
        #[serde(flatten)]
        inner: Holder<T>,
    }
    let it = || value.clone();
    let inner = Holder { value: it() };
    let places = (
        Tagged::Job { value: it() },
        Untagged::Only(it()),
        Flat {
            beside: it(),
            inner,
        },
    );
    let json = serde_json::to_string(&places).unwrap();
    assert_eq!(places, serde_json::from_str(&json).unwrap());
    assert_comes_back(places);
    assert_comes_back(value);
}

#[test]
fn a_type_with_two_forms_comes_back_wherever_it_is() {
    assert_comes_back_as_from_json(IpAddr::from([192, 0, 2, 1]));
    assert_comes_back_as_from_json(vec![Some(IpAddr::from([7; 16])), None]);
    assert_comes_back_as_from_json(std::net::SocketAddr::from(([192, 0, 2, 1], 80)));
    let stored = Serde(IpAddr::from([192, 0, 2, 1])).encode().unwrap();
    assert_eq!(stored, b"\x92\xd4lH\xa9192.0.2.1");
}

#[test]
fn a_unit_struct_comes_back_wherever_it_is() {
    assert_comes_back_as_from_json((Unit, std::marker::PhantomData::<u8>, [0_u8; 0]));
    assert_comes_back([None, Some(Unit)]);
}

#[test]
fn a_type_may_read_another_form_than_it_writes() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Lopsided {
        #[serde(serialize_with = "wide")]
        numbers: (u64, i64),
        #[serde(serialize_with = "byte_string")]
        bytes: Vec<u8>,
    }
    fn wide<S: serde::Serializer>(&(a, b): &(u64, i64), to: S) -> Result<S::Ok, S::Error> {
        (u128::from(a), i128::from(b)).serialize(to)
    }
    fn byte_string<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }
    for bytes in [b"text".to_vec(), vec![0xff], vec![]] {
        let numbers = (u64::MAX, i64::MIN);
        assert_comes_back_as_from_json(Lopsided { numbers, bytes });
    }
}

#[test]
fn bytes_that_could_be_text_stay_in_their_variant() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Body {
        Text(String),
        Binary(CString),
    }
    assert_comes_back_as_from_json([
        Body::Text("abc".into()),
        Body::Binary(c"abc".into()),
        Body::Binary(c"\xff".into()),
    ]);
}

#[test]
fn a_type_need_not_be_right_about_its_length() {
    use serde::ser::SerializeSeq;

    #[derive(Debug, Clone, PartialEq, Deserialize)]
    struct Miscounted(Vec<usize>);
    impl Serialize for Miscounted {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut list = to.serialize_seq(Some(20))?;
            self.0
                .iter()
                .try_for_each(|it| list.serialize_element(it))?;
            list.end()
        }
    }
    assert_comes_back_as_from_json([0, 3, 20, 21].map(|len| Miscounted((0..len).collect())));
}

/// The bytes are as larder 0.1 wrote them.
#[test]
fn values_of_the_first_release_still_read() {
    #[track_caller]
    fn assert_reads<T: DeserializeOwned + PartialEq + Debug>(bytes: &[u8], value: T) {
        assert_eq!(Bytes::from(bytes).parse(), Ok(Serde(value)));
    }
    let value = IpAddr::from([192, 0, 2, 1]);
    assert_reads(
        b"\x81\xa5value\x81\xa2V4\x94\xcc\xc0\x00\x02\x01",
        Holder { value },
    );
    assert_reads(b"\x93\x90\x90\xc0", (Unit, Some(Unit), None::<Unit>));
    assert_reads(&[&b"\xc4\x10"[..], &[0; 15], &[7]].concat(), 7_u128);
    assert_reads(&[&b"\xc4\x10"[..], &[0xff; 16]].concat(), -1_i128);
    let job = |value: &[u8]| [b"\x82\xa4type\xa3Job\xa5value", value].concat();
    assert_reads(&job(b"\x90"), Tagged::Job { value: Unit });
    assert_reads(
        &job(b"\xc4\x02ab"),
        Tagged::Job {
            value: CString::from(c"ab"),
        },
    );
    // As a `Uuid` does, this takes bytes where it asked for text, and takes no numbers.
    assert_reads(
        &job(b"\xc4\x02ab"),
        Tagged::Job {
            value: String::from("ab"),
        },
    );
}

#[test]
fn bytes_print_and_serialize() {
    let (text, binary) = (Bytes::from("Åse"), Bytes::from(vec![b'a', 0xff]));
    assert_eq!(format!("{text:>4} {binary}"), " Åse a\u{fffd}");
    let json = serde_json::to_string(&[&text, &binary]).unwrap();
    assert_eq!(json, r#"["Åse",[97,255]]"#);
    assert_comes_back_as_from_json([text, binary]);
}
