//! Lua's JSON and string patterns, in scripts that call no command.

use super::rows::{Row, STRINGS, row, used};

macro_rules! job {
    () => {
        r#"{"id":"7f3c9a12-55e0-4b7d-9c41-0d2f6e8b1a34","queue":"mail","class":"SendReceipt","args":[4711,"ann@example.com",{"total":25.5,"items":["tea","cup"]}],"retry":true,"attempts":0,"created_at":1800000000.25,"tags":["billing","eu-north"]}"#
    };
}

/// A script that runs `step` ten times on the job in `text`. A template splits at spaces.
macro_rules! script {
    ($label:literal, $setup:literal, $step:literal) => {{
        macro_rules! source {
            () => {
                concat!(
                    "local\ttext=ARGV[1]\t",
                    $setup,
                    "\tfor\t_=1,10\tdo\t",
                    $step,
                    "\tend\treturn\t1"
                )
            };
        }
        let command = &[concat!("EVAL ", source!(), " 0 ", job!())];
        row($label, STRINGS, command, |db, _, _| {
            used(db.eval(source!(), [""; 0], [job!()]))
        })
        .in_batches_of(100)
        .reaching(0.8)
    }};
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    script!("cjson.decode", "", "cjson.decode(text)"),
    script!("cjson.encode", "local\tjob=cjson.decode(text)", "cjson.encode(job)"),
    script!("string.match", "", r#"string.match(text,'"attempts":(%d+)')"#),
    script!("string.gmatch", "", "for\tword\tin\tstring.gmatch(text,'%a+')\tdo\tend"),
    script!("string.gsub", "", "string.gsub(text,'%d+','#')"),
];
