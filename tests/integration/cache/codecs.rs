//! Old, foreign and forged bytes are misses.

use larder::Error;
#[cfg(feature = "bincode")]
use larder::cache::Bincode;
use larder::cache::{Codec, MessagePack};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Size {
    width: u32,
    height: u32,
}

const SIZE: Size = Size {
    width: 1,
    height: 2,
};

#[test]
fn a_changed_struct_reads_what_was_meant_or_misses() -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Reordered {
        height: u32,
        width: u32,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Renamed {
        width: u32,
        depth: u32,
    }
    let db = Keyspace::new();
    Cache::builder(&db, "size").build()?.insert("k", &SIZE)?;
    let reordered: Cache<Reordered> = Cache::builder(&db, "size").build()?;
    assert_eq!(
        reordered.get("k")?.map(|it| (it.width, it.height)),
        Some((1, 2))
    );
    let renamed: Cache<Renamed> = Cache::builder(&db, "size").build()?;
    assert_eq!((renamed.get("k")?, renamed.stats().unreadable), (None, 1));
    Ok(())
}

#[test]
fn each_version_and_codec_reads_only_its_own_values() -> Result<()> {
    let db = Keyspace::new();
    let sizes = || Cache::<Size>::builder(&db, "size");
    let caches = [
        sizes().build()?,
        sizes().version(1).build()?,
        #[cfg(feature = "bincode")]
        sizes().codec(Bincode::version(1)).build()?,
        #[cfg(feature = "bincode")]
        sizes().codec(Bincode::version(2)).build()?,
        #[cfg(feature = "json")]
        sizes().codec(larder::cache::Json).build()?,
    ];
    for (writer, cache) in caches.iter().enumerate() {
        cache.insert("k", &SIZE)?;
        for (reader, cache) in caches.iter().enumerate() {
            assert_eq!(cache.get("k")?, (reader == writer).then_some(SIZE));
        }
    }
    let (stats, n) = (caches[0].stats(), caches.len() as u64);
    assert_eq!((stats.misses, stats.unreadable), (n * n - n, n * n - n));
    Ok(())
}

#[test]
fn what_others_wrote_under_a_key_is_loaded_over() -> Result<()> {
    let db = Keyspace::new();
    let cache = numbers(&db).build()?;
    db.set("cache:1:n:text", "nonsense")?;
    db.rpush("cache:1:n:list", ["a"])?;
    cache.insert("longer", &1)?;
    db.append("cache:1:n:longer", "x")?;
    for key in ["text", "list", "longer"] {
        assert_eq!(cache.get_or_load(key, gives(7))?, Some(7));
        assert_eq!(cache.get(key)?, Some(7));
    }
    assert_eq!(cache.stats().unreadable, 3);
    Ok(())
}

#[cfg(feature = "bincode")]
#[test]
fn the_bytes_of_the_codecs_stay_as_they_are() -> Result<()> {
    let bincode = Bincode::version(1).encode(&(300_u32, -1_i8, Some("ab".to_owned())))?;
    assert_eq!(bincode, b"\xfb\x2c\x01\xff\x01\x02ab");
    assert_eq!(
        MessagePack.encode(&SIZE)?,
        b"\x82\xa5width\x01\xa6height\x02"
    );
    Ok(())
}

#[cfg(feature = "bincode")]
#[test]
fn bincode_reads_every_shape_that_it_writes_and_no_part_of_one() -> Result<()> {
    use std::collections::BTreeMap;
    use std::ffi::CString;
    use std::net::IpAddr;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newtype(Option<Option<char>>);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Pair(f32, f64);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Bare,
        Wrapped(Newtype),
        Signed(i8, i16, i32, i64, i128),
        Unsigned(u8, u16, u32, u64, u128),
        Named { pair: Pair, units: Vec<(Unit, ())> },
        Foreign(IpAddr, CString, Duration),
        Map(BTreeMap<String, bool>),
    }
    let shapes = vec![
        Shape::Bare,
        Shape::Wrapped(Newtype(None)),
        Shape::Wrapped(Newtype(Some(None))),
        Shape::Wrapped(Newtype(Some(Some('€')))),
        Shape::Signed(i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        Shape::Unsigned(u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX),
        Shape::Foreign([192, 0, 2, 1].into(), c"bytes".into(), MINUTE),
        Shape::Map([("".into(), true), ("å".repeat(200), false)].into()),
        Shape::Named {
            pair: Pair(1.5, f64::INFINITY),
            units: vec![(Unit, ()), (Unit, ())],
        },
    ];
    let bincode = Bincode::version(1);
    let decode = |bytes: &[u8]| Codec::<Vec<Shape>>::decode(&bincode, bytes);
    let bytes = bincode.encode(&shapes)?;
    assert_eq!(decode(&bytes)?, shapes);
    assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).is_err()));
    Ok(())
}

#[cfg(feature = "bincode")]
#[test]
fn forged_lengths_and_depths_are_errors() {
    #[derive(Debug, Serialize, Deserialize)]
    enum Tree {
        Leaf,
        Branch(Box<Tree>),
    }
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Chain(Option<Box<Chain>>);
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Nest(Vec<Nest>);
    let bincode = Bincode::version(1);
    assert!(Codec::<Chain>::decode(&bincode, &vec![1; 1 << 20]).is_err());
    assert!(Codec::<Nest>::decode(&bincode, &vec![1; 1 << 20]).is_err());
    assert!(Codec::<String>::decode(&bincode, &[1, 0xff]).is_err());
    let terabyte = [&[0xfd][..], &(1_u64 << 40).to_le_bytes()].concat();
    assert!(Codec::<String>::decode(&bincode, &terabyte).is_err());
    assert!(Codec::<Vec<u64>>::decode(&bincode, &terabyte).is_err());
    assert!(Codec::<Tree>::decode(&bincode, &[1, 1, 0]).is_ok());
    assert!(Codec::<Tree>::decode(&bincode, &[1, 1, 0, 0]).is_err());
    assert!(Codec::<Tree>::decode(&bincode, &vec![1; 1 << 20]).is_err());
    assert!(Codec::<Tree>::decode(&MessagePack, &b"\x81\x01".repeat(1 << 20)).is_err());
    assert_eq!(bincode.decode(&[3, 0, 0, 0]), Ok(vec![0_u128; 3]));
}

#[test]
fn a_nested_none_is_served_as_it_was_loaded() -> Result<()> {
    let cache: Cache<Option<Option<u8>>> = Cache::builder(&Keyspace::new(), "n").build()?;
    cache.get_or_load("k", || Ok::<_, Error>(Some(Some(None))))?;
    assert_eq!(cache.get("k")?, Some(Some(None)));
    Ok(())
}

#[cfg(feature = "json")]
#[test]
fn json_refuses_what_it_would_read_as_none() {
    use larder::cache::Json;
    #[derive(Serialize, Deserialize)]
    struct Unit;
    let refused = [
        Json.encode(&Some(None::<u8>)),
        Json.encode(&[Some(())]),
        Json.encode(&Some(Unit)),
        Json.encode(&Some(f64::NAN)),
        Json.encode(&f32::INFINITY),
    ];
    assert!(
        refused
            .iter()
            .all(|it| matches!(it, Err(Error::Encoding(_))))
    );
    let kept = Json.encode(&(Some([None::<u8>]), Unit, Some(1.5)));
    assert_eq!(kept.unwrap(), b"[[null],null,1.5]");
}

#[test]
fn a_value_without_end_is_refused_by_each_codec() {
    #[derive(Deserialize)]
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            [Endless].serialize(serializer)
        }
    }
    for encoded in [
        MessagePack.encode(&Endless),
        #[cfg(feature = "bincode")]
        Bincode::version(1).encode(&Endless),
        #[cfg(feature = "json")]
        larder::cache::Json.encode(&Endless),
    ] {
        assert!(matches!(encoded, Err(Error::Encoding(why)) if why.contains("depth")));
    }
}

#[test]
fn each_codec_reads_the_deepest_value_that_it_writes() -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Nest(Vec<Nest>);
    let nest = |depth| (1..depth).fold(Nest(vec![]), |inner, _| Nest(vec![inner]));
    for (codec, depth) in [
        (&MessagePack as &dyn Codec<Nest>, 128),
        #[cfg(feature = "bincode")]
        (&Bincode::version(1), 128),
        #[cfg(feature = "json")]
        (&larder::cache::Json, 127),
    ] {
        assert_eq!(codec.decode(&codec.encode(&nest(depth))?)?, nest(depth));
        assert!(codec.encode(&nest(depth + 1)).is_err());
    }
    Ok(())
}

#[cfg(feature = "json")]
#[test]
fn json_reads_a_float_back_to_the_last_bit() -> Result<()> {
    use larder::cache::Json;
    let floats = Vec::from_iter((1..1000).map(|n| f64::from(n).sqrt()));
    let read: Vec<f64> = Json.decode(&Json.encode(&floats)?)?;
    assert_eq!(read, floats);
    Ok(())
}

#[cfg(feature = "json")]
#[test]
fn json_of_another_type_is_a_miss_for_a_type_that_only_wraps_itself() -> Result<()> {
    use std::collections::BTreeMap;

    use larder::cache::Json;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Count(Option<Box<Count>>);
    #[derive(Serialize, Deserialize)]
    enum Holder {
        Newtype(Count),
        Tuple(Count, u8),
        Struct { count: Count },
    }
    fn assert_misses<T: Serialize + DeserializeOwned + 'static>(stored: Value) -> Result<()> {
        let db = Keyspace::new();
        Cache::builder_with(&db, "n", Json)
            .build()?
            .insert("k", &stored)?;
        let cache: Cache<T> = Cache::builder_with(&db, "n", Json).build()?;
        assert!(cache.get("k")?.is_none());
        assert_eq!(cache.stats().unreadable, 1);
        Ok(())
    }
    assert_misses::<Count>(json!(1))?;
    assert_misses::<Vec<Count>>(json!([null, 1]))?;
    assert_misses::<BTreeMap<String, Count>>(json!({"a": 1}))?;
    assert_misses::<BTreeMap<Count, u8>>(json!({"a": 1}))?;
    assert_misses::<Holder>(json!({"Newtype": 1}))?;
    assert_misses::<Holder>(json!({"Tuple": [1, 1]}))?;
    assert_misses::<Holder>(json!({"Struct": {"count": 1}}))?;
    assert!(Codec::<u8>::decode(&Json, b"1 2").is_err());
    Ok(())
}
