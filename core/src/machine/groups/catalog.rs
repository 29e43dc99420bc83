//! Which groups a log has, and the commands that make, change and delete them.

use quorlog_model::groups::{GroupKey, Guarantee, Kind, Settings, Start};

use super::group::{Group, GroupRef, GroupState};
use super::lanes::Roster;
use super::queue::Queue;
use super::settings::Update;
use super::{members, parked};
use crate::failure::{Failure, Reason, Thing};
use crate::fault::Fault;
use crate::machine::groups::settings::start_position;
use crate::machine::state::apply::Apply;
use crate::model::{LogId, Position, Timestamp};
use crate::store::{Row, Table, View};

/// A group's number, filed under its name.
pub(crate) struct Named(pub u64);

impl Row for Named {
    const TABLE: Table = Table::groups(0);
    type Key = String;
}

/// What rarely changes about a group. Acks never read it.
pub(crate) struct Definition {
    pub settings: Settings,
    pub created: Timestamp,
    /// False for a group from format 1, where "at most once" was also what Ensign's door made by default.
    pub guarantee_is_chosen: bool,
}

impl Row for Definition {
    const TABLE: Table = Table::groups(1);
    type Key = u64;
}

impl Group {
    pub(crate) fn named(view: &View, log: LogId, named: &GroupRef) -> Result<Self, Failure> {
        match view.get::<Named>(log, &named.name)? {
            Some(Named(id)) => Ok(Self { log, id }),
            None => not_found(named),
        }
    }

    /// The rows of a group whose name has just been found.
    pub(crate) fn rows(self, view: &View) -> Result<(Definition, GroupState), Fault> {
        Ok((view.require(self.log, &self.id)?, view.require(self.log, &self.id)?))
    }
}

pub(crate) fn not_found<T>(named: &GroupRef) -> Result<T, Failure> {
    Reason::NotFound(Thing::Group)
        .refuse(format!("the log {:?} has no group named {:?}", named.log.name, named.name))
}

pub(crate) fn wrong_kind<T>(wanted: &str) -> Result<T, Failure> {
    Reason::FailedPrecondition.refuse(format!("this can be asked only of {wanted} group"))
}

pub(crate) fn find(apply: &Apply, named: &GroupRef) -> Result<Group, Failure> {
    match apply.log_for_write(&named.log)? {
        Some(log) => Group::named(apply.view(), log.id, named),
        None => not_found(named),
    }
}

/// The state of the group `key`, which must still exist.
pub(crate) fn state(apply: &Apply, key: GroupKey) -> Result<GroupState, Failure> {
    if key.log.cluster != apply.cluster() {
        return Reason::LogReplaced.refuse("the group is from another cluster, or from before a restore");
    }
    Group::from(key).state(apply.view())?.map_or_else(
        || Reason::NotFound(Thing::Group).refuse("the group has been deleted, or its log destroyed"),
        Ok,
    )
}

pub(crate) fn create(
    apply: &mut Apply,
    named: &GroupRef,
    settings: Settings,
    start: Start,
) -> Result<(), Failure> {
    let (log, start) = match apply.log_for_write(&named.log)? {
        Some(log) if apply.view().get::<Named>(log.id, &named.name)?.is_some() => {
            return Reason::AlreadyExists
                .refuse(format!("the log {:?} already has a group named {:?}", named.log.name, named.name));
        }
        Some(log) => (log.id, start_position(start, apply, &named.log.name, Some(log.id))?),
        None => {
            let start = start_position(start, apply, &named.log.name, None)?;
            (apply.create_log(&named.log.name)?.id, start)
        }
    };
    let group = Group { log, id: apply.fresh_id() };
    match &settings.kind {
        Kind::Ordered(ordered) => Roster::create(apply, group, ordered, start)?,
        Kind::Shared(shared) => Queue::create(apply, group, *shared, start)?,
    }
    let definition = Definition { settings, created: apply.now(), guarantee_is_chosen: true };
    apply.store().put(log, &named.name, &Named(group.id));
    apply.store().put(log, &group.id, &definition);
    Ok(())
}

pub(crate) fn update(apply: &mut Apply, named: &GroupRef, update: Update) -> Result<(), Failure> {
    let group = find(apply, named)?;
    let (mut definition, state) = group.rows(apply.view())?;
    let settings = &mut definition.settings;
    let for_ordered = update.lanes.is_some() || update.stall_timeout_ms.is_some();
    let for_shared = update.shared.is_some() || update.change.is_some();
    match (&mut settings.kind, state, for_ordered, for_shared) {
        (.., false, false) => {}
        (Kind::Ordered(ordered), GroupState::Ordered(mut roster), true, false) => {
            if let Some(timeout_ms) = update.stall_timeout_ms {
                (ordered.stall_timeout_ms, roster.stall_timeout_ms, roster.recoveries) =
                    (timeout_ms, timeout_ms, 0);
            }
            match update.lanes {
                Some(lanes) => roster.resize(apply, group, lanes)?,
                None => roster.save(apply, group)?,
            }
            ordered.lanes = update.lanes.unwrap_or(ordered.lanes);
        }
        (Kind::Shared(shared), GroupState::Shared(queue), false, true) => {
            *shared =
                update.change.map(|change| change.applied_to(*shared)).or(update.shared).unwrap_or(*shared);
            definition.guarantee_is_chosen |= update.change.is_none_or(|change| change.guarantee.is_some());
            queue.configure(apply, group, *shared)?;
        }
        (Kind::Ordered(_), ..) => return wrong_kind("a shared"),
        (Kind::Shared(_), ..) => return wrong_kind("an ordered"),
    }
    if let Some(name) = update.display_name {
        settings.display_name = name;
    }
    settings.door = update.door.or(settings.door.take());
    apply.store().put(group.log, &group.id, &definition);
    apply.signal(group.changed());
    Ok(())
}

/// Makes a group "at least once" if it may be "at most once" only because that was once the default.
pub(crate) fn adopt_default_guarantee(apply: &mut Apply, group: Group) -> Result<(), Fault> {
    let (mut definition, state) = group.rows(apply.view())?;
    if let (Kind::Shared(shared), GroupState::Shared(queue)) = (&mut definition.settings.kind, state)
        && shared.guarantee == Guarantee::AtMostOnce
        && !definition.guarantee_is_chosen
    {
        shared.guarantee = Guarantee::AtLeastOnce;
        queue.configure(apply, group, *shared)?;
        apply.store().put(group.log, &group.id, &definition);
        apply.signal(group.changed());
    }
    Ok(())
}

pub(crate) fn reset(apply: &mut Apply, named: &GroupRef, start: Start) -> Result<(), Failure> {
    let group = find(apply, named)?;
    let start = start_position(start, apply, &named.log.name, Some(group.log))?;
    match group.rows(apply.view())?.1 {
        GroupState::Ordered(roster) => roster.reset(apply, group, start)?,
        GroupState::Shared(queue) => queue.reset(apply, group, start)?,
    }
    apply.signal(group.changed());
    Ok(())
}

pub(crate) fn delete(apply: &mut Apply, named: &GroupRef) -> Result<(), Failure> {
    let group = find(apply, named)?;
    let state = group.rows(apply.view())?.1;
    members::forget_all(apply, group, &state)?;
    super::creator::forget(apply, group)?;
    match state {
        GroupState::Ordered(roster) => roster.delete(apply, group),
        GroupState::Shared(mut queue) => {
            queue.drop_rows(apply, group)?;
            parked::sweep(apply, group, Position::default())?;
        }
    }
    apply.store().delete::<Named>(group.log, &named.name);
    apply.store().delete::<Definition>(group.log, &group.id);
    apply.store().delete::<GroupState>(group.log, &group.id);
    apply.signal(group.changed());
    Ok(())
}
