//! From a file's bytes to its text: decompressing, decoding, and refusing binary data.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};

/// The text of a file that is plain, or compressed with gzip, xz or zstd.
pub fn text(file: Vec<u8>) -> Result<Vec<u8>> {
    let damaged = |format| format!("its {format} data is cut short or damaged");
    let contents = match infer::get(&file).map(|kind| kind.extension()) {
        Some("gz") => read_all(MultiGzDecoder::new(&*file)).context(damaged("gzip"))?,
        Some("xz") => read_all(XzReader::new(&*file, true)).context(damaged("xz"))?,
        Some("zst") => zstd_frames(&file).context(damaged("zstd"))?,
        _ => file,
    };
    let text = read_all(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(&*contents),
    )?;
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if let Some(at) = text.iter().position(is_binary) {
        let kind = match infer::get(&contents) {
            Some(kind) => format!("a {} file", kind.extension()),
            None => format!("byte {at} is {:#04x}", text[at]),
        };
        bail!(
            "it holds binary data ({kind}). Convert it to text with one access on each line, \
             plain or compressed with gzip, xz or zstd"
        );
    }
    Ok(text)
}

fn read_all(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    reader.read_to_end(&mut contents)?;
    Ok(contents)
}

/// ruzstd reads one frame at a time, and leaves skippable frames and checksums to its caller.
fn zstd_frames(mut file: &[u8]) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    while !file.is_empty() {
        let skipped = match StreamingDecoder::new(&mut file) {
            Ok(mut frame) => {
                frame.read_to_end(&mut contents)?;
                let stated = frame.decoder.get_checksum_from_data();
                let is_sound =
                    stated.is_none() || stated == frame.decoder.get_calculated_checksum();
                ensure!(is_sound, "the checksum is wrong");
                0
            }
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => length as usize,
            Err(error) => return Err(error.into()),
        };
        file = file.get(skipped..).context("a frame is incomplete")?;
    }
    Ok(contents)
}
