//! The limit on how deeply a serde value nests, which bounds the stack that it takes.

const MAX_DEPTH: u8 = 128;
const TOO_DEEP: &str = "depth limit exceeded: a value may nest 128 deep, or 127 in JSON";

/// How far inside a value something lies.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depth {
    /// Sequences, maps, structs and variants with data.
    containers: u8,
    /// Options and newtypes since the last container. They take stack, though no bytes.
    wrappers: u8,
}

impl Depth {
    /// The depth inside a container.
    #[inline]
    pub(crate) fn contained(self) -> Result<Self, &'static str> {
        let (containers, wrappers) = (deeper(self.containers)?, 0);
        Ok(Self {
            containers,
            wrappers,
        })
    }

    /// The depth inside an option or a newtype.
    #[inline]
    pub(crate) fn wrapped(self) -> Result<Self, &'static str> {
        let wrappers = deeper(self.wrappers)?;
        Ok(Self { wrappers, ..self })
    }
}

#[inline]
fn deeper(depth: u8) -> Result<u8, &'static str> {
    (depth < MAX_DEPTH).then_some(depth + 1).ok_or(TOO_DEEP)
}
