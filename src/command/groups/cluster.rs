//! A keyspace with cluster rules as a cluster of one node, which has every slot.

use super::prelude::*;
use super::report::Report;
use crate::keyspace::Instance;
use crate::types::slot;

const LAST_SLOT: i64 = 16_383;

const FLAGS: Flags = LOADING | STALE;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("asking", 1, FAST, Session(accept)),
    Command::new("cluster", -2, 0, Subcommands(SUBCOMMANDS)),
    Command::new("readonly", 1, LOADING | STALE | FAST, Session(accept)),
    Command::new("readwrite", 1, LOADING | STALE | FAST, Session(accept)),
];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    Command::new("cluster|countkeysinslot", 3, STALE, Data(countkeysinslot)).whole_keyspace(),
    Command::new("cluster|getkeysinslot", 4, STALE, Data(getkeysinslot)).whole_keyspace(),
    Command::new("cluster|help", 2, FLAGS, Session(cluster_help)),
    Command::new("cluster|info", 2, FLAGS, Session(info)),
    Command::new("cluster|keyslot", 3, FLAGS, Session(keyslot)),
    Command::new("cluster|myid", 2, FLAGS, Session(myid)),
    Command::new("cluster|myshardid", 2, FLAGS, Session(myid)),
    Command::new("cluster|nodes", 2, FLAGS, Session(nodes)),
    Command::new("cluster|shards", 2, FLAGS, Session(shards)),
    Command::new("cluster|slots", 2, FLAGS, Session(slots)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("COUNTKEYSINSLOT <slot>", "How many keys are in a slot."),
    ("GETKEYSINSLOT <slot> <count>", "Some of the keys of a slot."),
    ("INFO", "The state of the cluster."),
    ("KEYSLOT <key>", "The hash slot of a key."),
    ("MYID", "The name of this node."),
    ("MYSHARDID", "The name of its shard."),
    ("NODES", "A line for the one node."),
    ("SHARDS", "The one shard, with its slots and its node."),
    ("SLOTS", "The one range of slots, with its node."),
];

/// What `HELLO` and `INFO` call this kind of server.
pub(super) fn mode(instance: &Instance) -> &'static str {
    match instance.has_cluster_rules {
        true => "cluster",
        false => "standalone",
    }
}

pub(super) fn section(report: &mut Report, _: &mut Txn) {
    report.field(
        "cluster_enabled",
        u8::from(report.instance.has_cluster_rules),
    );
}

/// Refuses `command` under cluster rules, where there is only database 0.
pub(super) fn forbid(args: Args, command: &str) -> Outcome<()> {
    if args.has_cluster_rules {
        let message = format!("{command} is not allowed in cluster mode");
        return Err(Refusal::err(message));
    }
    Ok(())
}

fn require(args: Args) -> Outcome<()> {
    let disabled = Refusal::Err("This instance has cluster support disabled");
    args.has_cluster_rules.then_some(()).ok_or(disabled)
}

/// These change nothing on a primary that has every slot.
fn accept(_: &mut Session, args: Args) -> Outcome {
    Ok(require(args)?.into())
}

fn cluster_help(_: &mut Session, args: Args) -> Outcome {
    require(args)?;
    help("CLUSTER", HELP)
}

fn keyslot(_: &mut Session, mut args: Args) -> Outcome {
    require(args)?;
    Ok(i64::from(slot::of_key(args.bytes()?)).into())
}

/// The one node, at the address that the client has connected to.
struct Node {
    id: String,
    ip: String,
    port: i64,
}

impl Node {
    fn of(session: &Session, args: Args) -> Outcome<Self> {
        require(args)?;
        let address = session.client.socket.map(|socket| socket.local);
        Ok(Self {
            id: format!("{:040x}", session.server.run_id),
            ip: address.map(|it| it.ip().to_string()).unwrap_or_default(),
            port: address.map_or(0, |it| it.port().into()),
        })
    }
}

fn myid(session: &mut Session, args: Args) -> Outcome {
    Ok(Node::of(session, args)?.id.into())
}

fn slots(session: &mut Session, args: Args) -> Outcome {
    let Node { id, ip, port } = Node::of(session, args)?;
    let node = Reply::array([ip.into(), port.into(), id.into(), Reply::Map(Vec::new())]);
    let range = Reply::array([0.into(), LAST_SLOT.into(), node]);
    Ok(Reply::array([range]))
}

fn shards(session: &mut Session, args: Args) -> Outcome {
    let Node { id, ip, port } = Node::of(session, args)?;
    let mut node = vec![("id", Reply::from(id))];
    node.extend((port != 0).then(|| ("port", port.into())));
    node.extend([
        ("ip", ip.as_str().into()),
        ("endpoint", ip.into()),
        ("role", "master".into()),
        (
            "replication-offset",
            args.engine.replication().offset.into(),
        ),
        ("health", "online".into()),
    ]);
    Ok(Reply::array([Reply::map([
        ("slots", Reply::array([0, LAST_SLOT])),
        ("nodes", Reply::array([Reply::map(node)])),
    ])]))
}

fn nodes(session: &mut Session, args: Args) -> Outcome {
    let Node { id, ip, port } = Node::of(session, args)?;
    Ok(Reply::text(format!(
        "{id} {ip}:{port}@0 myself,master - 0 0 0 connected 0-{LAST_SLOT}\n"
    )))
}

fn info(_: &mut Session, args: Args) -> Outcome {
    require(args)?;
    let fields = [
        "cluster_state:ok",
        "cluster_slots_assigned:16384",
        "cluster_slots_ok:16384",
        "cluster_slots_pfail:0",
        "cluster_slots_fail:0",
        "cluster_known_nodes:1",
        "cluster_size:1",
        "cluster_current_epoch:0",
        "cluster_my_epoch:0",
        "cluster_stats_messages_sent:0",
        "cluster_stats_messages_received:0",
        "total_cluster_links_buffer_limit_exceeded:0",
    ];
    Ok(Reply::text(fields.join("\r\n") + "\r\n"))
}

fn countkeysinslot(txn: &mut Txn, mut args: Args) -> Outcome {
    require(args)?;
    match args.integer()? {
        slot @ 0..=LAST_SLOT => Ok(keys_in(txn, slot).count().into()),
        _ => Err(Refusal::Err("Invalid slot")),
    }
}

fn getkeysinslot(txn: &mut Txn, mut args: Args) -> Outcome {
    require(args)?;
    match (args.integer()?, args.integer()?) {
        (slot @ 0..=LAST_SLOT, count @ 0..) => Ok(keys_in(txn, slot).take(size(count)).collect()),
        _ => Err(Refusal::Err("Invalid slot or number of keys")),
    }
}

/// Keys are not kept by slot, so this goes through all of them.
fn keys_in<'t>(txn: &'t mut Txn, slot: i64) -> impl Iterator<Item = &'t [u8]> {
    let keys = txn.entries(0).map(|entry| entry.key());
    keys.filter(move |key| i64::from(slot::of_key(key)) == slot)
}
