//! The geo commands.

use super::prelude::*;
use super::sorted_set::AddFlags;
use crate::engine::Key;
use crate::keyspace::Few;
use crate::ops::geo::{self, Center, Limit, Order, Place, Search, Stored};
use crate::types::double;
use crate::types::geohash::search::Shape;
use crate::types::geohash::{Point, Unit, format_distance};
use crate::types::sorted_set::SortedSet;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("geoadd", -5, WRITE | DENYOOM, Data(geoadd)),
    Command::new("geodist", -4, READONLY, Read(geodist)),
    Command::new("geohash", -2, READONLY, Read(geohash)),
    Command::new("geopos", -2, READONLY, Read(geopos)),
    Command::new("georadius", -6, WRITE | DENYOOM, Data(|txn, args| list_or_store(txn, args, Form::Radius)))
        .movable_keys(destinations::<6>),
    Command::new("georadius_ro", -6, READONLY, Read(|key, args| list(key, args, Form::Radius))),
    Command::new("georadiusbymember", -5, WRITE | DENYOOM, Data(|txn, args| list_or_store(txn, args, Form::ByMember)))
        .movable_keys(destinations::<5>),
    Command::new("georadiusbymember_ro", -5, READONLY, Read(|key, args| list(key, args, Form::ByMember))),
    Command::new("geosearch", -7, READONLY, Read(|key, args| list(key, args, Form::Search))),
    Command::new("geosearchstore", -8, WRITE | DENYOOM, Data(|txn, args| list_or_store(txn, args, Form::Search)))
        .keys(1, 2, 1),
];

/// Finds the keys of `STORE` and `STOREDIST` among the options, which start at `argv[FROM]`.
fn destinations<const FROM: usize>(argv: &[&[u8]], positions: &mut Few<usize>) {
    let mut words = argv.iter().enumerate().skip(FROM);
    while words.any(|(_, word)| is_keyword(word, "STORE") || is_keyword(word, "STOREDIST")) {
        positions.extend(words.next().map(|(at, _)| at));
    }
}

fn geoadd(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let mut flags = AddFlags::default();
    while flags.accept(&mut args) {}
    let condition = flags.condition().map_err(|_| Refusal::SYNTAX)?;
    if args.is_empty() || !args.len().is_multiple_of(3) {
        return Err(Refusal::SYNTAX);
    }
    let mut places = Few::new();
    while !args.is_empty() {
        let point = point(&mut args)?;
        places.push((args.bytes()?, point));
    }
    Ok(flags.reply(geo::geoadd(txn, &key, &places, condition)?))
}

fn geodist(key: View, mut args: Args) -> Outcome {
    let (from, to) = (args.bytes()?, args.bytes()?);
    let unit = if args.len() == 1 {
        unit(&mut args)?
    } else {
        Unit::Meters
    };
    args.end()?;
    Ok(geo::geodist(key, from, to, unit)?
        .map(format_distance)
        .into())
}

fn geohash(key: View, args: Args) -> Outcome {
    let points = geo::geopos(key, args.rest)?.into_iter();
    Ok(Reply::array(points.map(|point| point.map(Point::geohash))))
}

fn geopos(key: View, args: Args) -> Outcome {
    let points = geo::geopos(key, args.rest)?.into_iter();
    Ok(Reply::array(
        points.map(|point| point.map_or(Reply::NullArray, coordinates)),
    ))
}

/// How a command gives its area.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Radius,
    ByMember,
    Search,
}

fn list(key: View, args: Args, form: Form) -> Outcome {
    let mut options = Options::default();
    let search = options.parse(args, form, false, key.get()?)?;
    Ok(options.listing(geo::geosearch(key, &search)?))
}

fn list_or_store(txn: &mut Txn, mut args: Args, form: Form) -> Outcome {
    let mut options = Options::default();
    if form == Form::Search {
        options.destination = Some(args.key()?);
    }
    let source = args.key()?;
    let search = options.parse(args, form, true, txn.peek(&source)?.get()?)?;
    let stored = if options.store_distance {
        Stored::Distance
    } else {
        Stored::Position
    };
    Ok(match options.destination {
        Some(destination) => {
            let event = if form == Form::Search {
                geo::SEARCH_STORED
            } else {
                geo::RADIUS_STORED
            };
            geo::geosearchstore(txn, &destination, &source, &search, stored, event)?.into()
        }
        None => options.listing(geo::geosearch(txn.view(&source)?, &search)?),
    })
}

#[derive(Default)]
struct Options<'a> {
    center: Option<Center>,
    shape: Option<(Shape, Unit)>,
    order: Option<Order>,
    count: Option<usize>,
    any: bool,
    with_distance: bool,
    with_hash: bool,
    with_coordinates: bool,
    destination: Option<Key<'a>>,
    store_distance: bool,
}

impl<'a> Options<'a> {
    /// Needs the set, since an unknown member is refused before any later argument.
    fn parse(
        &mut self,
        mut args: Args<'a>,
        form: Form,
        may_store: bool,
        set: Option<&SortedSet>,
    ) -> Outcome<Search> {
        match form {
            Form::Radius => self.center = Some(Center::Point(point(&mut args)?)),
            Form::ByMember => self.center = Some(member(&mut args, set)?),
            Form::Search => {}
        }
        if form == Form::ByMember && set.is_none() {
            // With nothing to search, Redis does not read the radius.
            args.take(2)?;
            self.shape = Some((Shape::Circle { radius: 0.0 }, Unit::Meters));
        } else if form != Form::Search {
            self.shape = Some(circle(&mut args)?);
        }
        while !args.is_empty() {
            let accepted = self.accept_listing(&mut args)?
                || (may_store && self.accept_storing(&mut args, form)?)
                || (form == Form::Search && self.accept_area(&mut args, set)?);
            if !accepted {
                return Err(Refusal::SYNTAX);
            }
        }
        self.search(form, &String::from_utf8_lossy(args.name))
    }

    fn accept_listing(&mut self, args: &mut Args) -> Outcome<bool> {
        let orders = [("ASC", Order::NearestFirst), ("DESC", Order::FarthestFirst)];
        if let Some(order) = args.accept_any(&orders) {
            self.order = Some(order);
        } else if args.accept("COUNT") {
            let count = Some(args.integer()?).filter(|&count| count > 0);
            self.count = Some(size(count.ok_or(Refusal::Err("COUNT must be > 0"))?));
        } else {
            let flags = [
                ("ANY", &mut self.any),
                ("WITHDIST", &mut self.with_distance),
                ("WITHHASH", &mut self.with_hash),
                ("WITHCOORD", &mut self.with_coordinates),
            ];
            return Ok(args.accept_flag(flags));
        }
        Ok(true)
    }

    fn accept_storing(&mut self, args: &mut Args<'a>, form: Form) -> Outcome<bool> {
        if form == Form::Search {
            return Ok(args.accept_flag([("STOREDIST", &mut self.store_distance)]));
        }
        let Some(store_distance) = args.accept_any(&[("STORE", false), ("STOREDIST", true)]) else {
            return Ok(false);
        };
        (self.destination, self.store_distance) = (Some(args.key()?), store_distance);
        Ok(true)
    }

    /// A centre or a shape may be given again, but only in the same way.
    fn accept_area(&mut self, args: &mut Args, set: Option<&SortedSet>) -> Outcome<bool> {
        let (center, shape) = (&self.center, self.shape.map(|(shape, _)| shape));
        if !matches!(center, Some(Center::Point(_))) && args.accept("FROMMEMBER") {
            self.center = Some(member(args, set)?);
        } else if !matches!(center, Some(Center::Member(_))) && args.accept_with("FROMLONLAT", 2) {
            self.center = Some(Center::Point(point(args)?));
        } else if !matches!(shape, Some(Shape::Box { .. })) && args.accept_with("BYRADIUS", 2) {
            self.shape = Some(circle(args)?);
        } else if !matches!(shape, Some(Shape::Circle { .. })) && args.accept_with("BYBOX", 3) {
            self.shape = Some(rectangle(args)?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Checks the options against each other.
    fn search(&mut self, form: Form, name: &str) -> Outcome<Search> {
        if self.destination.is_some() && self.has_details() {
            let culprit = if form == Form::Search {
                "GEOSEARCHSTORE"
            } else {
                "STORE option in GEORADIUS"
            };
            return Err(Refusal::err(format!(
                "{culprit} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )));
        }
        let lacking = |choice| {
            Refusal::err(format!(
                "exactly one of {choice} can be specified for {name}"
            ))
        };
        let center = self
            .center
            .take()
            .ok_or_else(|| lacking("FROMMEMBER or FROMLONLAT"))?;
        let (shape, unit) = self.shape.ok_or_else(|| lacking("BYRADIUS and BYBOX"))?;
        let limit = match (self.count, self.any) {
            (None, false) => Limit::All,
            (None, true) => return Err(Refusal::Err("the ANY argument requires COUNT argument")),
            (Some(count), false) => Limit::First(count),
            (Some(count), true) => Limit::Any(count),
        };
        Ok(Search {
            center,
            shape,
            unit,
            order: self.order,
            limit,
        })
    }

    fn has_details(&self) -> bool {
        self.with_distance || self.with_hash || self.with_coordinates
    }

    fn listing(&self, places: Vec<Place>) -> Reply {
        Reply::array(places.into_iter().map(|place| {
            if !self.has_details() {
                return place.member.into();
            }
            let mut row = vec![place.member.into()];
            row.extend(
                self.with_distance
                    .then(|| format_distance(place.distance).into()),
            );
            row.extend(self.with_hash.then_some(Reply::Integer(place.score as i64)));
            row.extend(self.with_coordinates.then(|| coordinates(place.position)));
            Reply::Array(row)
        }))
    }
}

fn coordinates(point: Point) -> Reply {
    Reply::array([point.longitude(), point.latitude()])
}

fn point(args: &mut Args) -> Outcome<Point> {
    let (longitude, latitude) = (args.double()?, args.double()?);
    Point::new(longitude, latitude).map_err(|_| {
        Refusal::err(format!(
            "invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        ))
    })
}

fn member(args: &mut Args, set: Option<&SortedSet>) -> Outcome<Center> {
    let member = args.bytes()?;
    if let Some(set) = set {
        geo::locate(set, member)?;
    }
    Ok(Center::Member(member.into()))
}

fn circle(args: &mut Args) -> Outcome<(Shape, Unit)> {
    let radius = length(args, "need numeric radius")?;
    if radius < 0.0 {
        return Err(Refusal::Err("radius cannot be negative"));
    }
    Ok((Shape::Circle { radius }, unit(args)?))
}

fn rectangle(args: &mut Args) -> Outcome<(Shape, Unit)> {
    let width = length(args, "need numeric width")?;
    let height = length(args, "need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err(Refusal::Err("height or width cannot be negative"));
    }
    Ok((Shape::Box { width, height }, unit(args)?))
}

fn length(args: &mut Args, message: &'static str) -> Outcome<f64> {
    double::parse(args.bytes()?).ok_or(Refusal::Err(message))
}

fn unit(args: &mut Args) -> Outcome<Unit> {
    let units = [
        ("M", Unit::Meters),
        ("KM", Unit::Kilometers),
        ("FT", Unit::Feet),
        ("MI", Unit::Miles),
    ];
    args.accept_any(&units).ok_or(Refusal::Err(
        "unsupported unit provided. please use M, KM, FT, MI",
    ))
}
