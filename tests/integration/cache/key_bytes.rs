//! The bytes that keys have.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::net::IpAddr;

use larder::cache::{AnyKey, KeyType, ToKey};
use larder::{Bytes, Serde, ToBytes};
use serde::{Deserialize, Serialize};

fn bytes<K>(key: impl ToKey<K>) -> Vec<u8> {
    key.to_key().unwrap().as_ref().to_vec()
}

fn untyped(key: impl ToKey<AnyKey>) -> Vec<u8> {
    bytes(key)
}

/// Keys that come back as they were cannot have collided.
#[track_caller]
fn assert_come_back<K, const N: usize>(keys: [K; N])
where
    K: KeyType<Owned = K> + ToKey<K> + Clone + PartialEq + Debug,
{
    for key in keys {
        assert_eq!(K::decode(&bytes::<K>(key.clone())), Ok(key));
    }
}

#[test]
fn plain_keys_have_the_same_bytes_with_a_key_type_and_without() {
    struct UserId(u64);
    impl ToBytes for UserId {
        fn to_bytes(&self) -> impl AsRef<[u8]> {
            format!("user:{}", self.0)
        }
    }
    assert_eq!(untyped(UserId(7)), b"user:7");
    for key in [
        untyped(42),
        untyped("42"),
        bytes::<u64>(42),
        bytes::<i8>(42),
        bytes::<u128>(42),
        bytes::<String>("42"),
        bytes::<String>(String::from("42")),
        bytes::<Box<str>>(Box::<str>::from("42")),
        bytes::<Vec<u8>>(b"42".to_vec()),
        bytes::<Bytes>(&b"42"[..]),
    ] {
        assert_eq!(key, b"42");
    }
}

#[test]
fn a_structured_key_keeps_its_bytes_since_they_are_stored() {
    assert_eq!(untyped((7, "a")), b"\xff\x92\x07\xa1a");
    assert_eq!(
        bytes::<(u64, String)>((7, "a".to_owned())),
        untyped((7, "a"))
    );
}

#[test]
fn keys_of_different_kinds_differ() {
    let address = IpAddr::from([192, 0, 2, 1]);
    let keys = [
        untyped(true),
        untyped("true"),
        untyped(1),
        untyped('1'),
        untyped(address),
        untyped(address.to_string()),
        untyped((1, 23)),
        untyped((12, 3)),
        untyped(("1", "23")),
        untyped(("a:b", "c")),
        untyped(("a", "b:c")),
        untyped((1, (2, 3))),
        untyped((1, 2, 3)),
        untyped(Serde(None::<u8>)),
        untyped(Serde(Some(None::<u8>))),
    ];
    assert_eq!(BTreeSet::from_iter(&keys).len(), keys.len());
}

#[test]
fn typed_keys_come_back() {
    #[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Host {
        Number(u64),
        Address(IpAddr),
        Name(String),
    }
    #[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
    struct Page {
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<u8>,
    }
    assert_come_back([0, u64::MAX]);
    assert_come_back([i128::MIN, 1]);
    assert_come_back([String::new(), "å".into()]);
    assert_come_back([vec![0xff_u8, 0], vec![]]);
    assert_come_back([None, Some(String::new())]);
    assert_come_back([(1_u8, 'a', false)]);
    assert_come_back([(u128::MAX, -1_i128), (0, i128::MIN)]);
    assert_come_back([
        Host::Number(42),
        Host::Name("42".into()),
        Host::Address([0; 16].into()),
    ]);
    assert_come_back([(None, Some(1)), (Some(1), None)].map(|(from, to)| Page { from, to }));
    assert!(u64::decode(b"x").is_err() && bool::decode(b"\xc3").is_err());
}

#[cfg(all(feature = "uuid", feature = "bytes"))]
#[test]
fn a_uuid_is_its_text_and_shared_bytes_are_themselves() {
    let id = uuid::Uuid::from_u128(0xab);
    assert_eq!(untyped(id), b"00000000-0000-0000-0000-0000000000ab");
    assert_eq!(Bytes::from(untyped(id)).parse(), Ok(id));
    let shared = ::bytes::Bytes::from_static(b"a\xff");
    assert_eq!(Bytes::from(untyped(&shared)).parse(), Ok(shared));
}
