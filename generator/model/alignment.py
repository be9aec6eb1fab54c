"""Lines the revisions up by wire path, so that what stands in the same place is compared whatever it is called."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..ingest import shapes
from ..ingest.shapes import ALSO, ANY, Arm, Const, ListOf, MapOf, Record, Scalar, Shape
from .protocol import Protocol
from .validity import bounds_of, bounds_schema

PARTS = ("params", "result")


@dataclass(eq=False)
class Slot:
    """A place in a message, in each revision that has it."""

    shapes: dict[str, Shape]
    members: list["Member"] = field(default_factory=list)
    opaque: bool = False
    """It holds the user's data, which is not looked into."""


@dataclass(eq=False)
class Member:
    """One of the things that a slot can hold, in each revision that allows it there."""

    arms: dict[str, Arm]
    fields: dict[str, Slot] = field(default_factory=dict)
    item: Slot | None = None
    """The items of a list, or the values of a map."""

    @cached_property
    def latest(self) -> Arm:
        """Its form in the newest revision that has it."""
        return list(self.arms.values())[-1]

    @cached_property
    def kind(self) -> str:
        """The JSON kind of that form."""
        return kind(self.latest)

    @cached_property
    def records(self) -> dict[str, Record]:
        """Its forms that are objects with named fields, by revision."""
        return {revision: arm for revision, arm in self.arms.items() if isinstance(arm, Record)}

    def label(self, revision: str | None = None) -> str:
        """How rules and reports call it: a type's name, a constant, or a kind such as `list`."""
        arm = self.arms.get(revision or "", self.latest)
        return arm.name if isinstance(arm, Record) else str(arm.value) if isinstance(arm, Const) else self.kind


def kind(arm: Arm) -> str:
    """The name of the Python type of an arm's values, or `const`, `any` or `never`."""
    match arm:
        case Record() | MapOf():
            return "dict"
        case ListOf():
            return "list"
        case Const():
            return "const"
        case Scalar(name):
            return name


def accepts(slot: Slot, member: Member, revision: str) -> bool:
    """Whether a revision allows in this slot every value of a member, under this or a wider type."""
    return revision in member.arms or member.kind == "never" or wider(slot, member, revision) is not None


def wider(slot: Slot, member: Member, revision: str) -> Member | None:
    """The member of a revision, of a wider type, whose values include those of a member that it lacks."""
    own = type(member.latest.value).__name__ if isinstance(member.latest, Const) else member.kind
    kinds = {"any", *(["float"] if own == "int" else []), *([own] if member.kind == "const" else [])}
    return next((other for other in slot.members if revision in other.arms and other.kind in kinds), None)


class Alignment:
    """The params and the result of each method, as one tree of slots and members for all revisions."""

    def __init__(self, protocols: list[Protocol], opaque: bool = True) -> None:
        """Without `opaque`, what the schemas say of the inside of users' data is aligned too."""
        self.opaque = opaque
        self.protocols = {protocol.name: protocol for protocol in protocols}
        self.user_data = {place for protocol in protocols for place in protocol.prose.user_data}
        self.members: dict[tuple[tuple[str, Arm], ...], Member] = {}
        """Those that are records somewhere. Each is shared by all the places that hold it."""
        self.roots: dict[tuple[str, str], Slot] = {}
        for method in sorted({name for protocol in protocols for name in protocol.methods}):
            for part in PARTS:
                found = {p.name: p.methods[method].part(part) for p in protocols if method in p.methods}
                if present := {revision: shape for revision, shape in found.items() if shape}:
                    self.roots[method, part] = self._slot(present)

    def _slot(self, present: dict[str, Shape]) -> Slot:
        groups: list[dict[str, Arm]] = []
        for revision, shape in present.items():
            arms = shapes.arms(shape, self.protocols[revision].definitions)
            if len(arms) > 1:
                arms = _distinct(_joined(arms))
            alone = len([arm for arm in arms if kind(arm) == "dict"]) == 1
            pairs = [(_likeness(list(group.values())[-1], arm, alone), group, arm) for group in groups for arm in arms]
            for likeness, group, arm in sorted(pairs, key=lambda pair: -pair[0]):
                if likeness > 0 and revision not in group and arm in arms:
                    group[revision] = arm
                    arms.remove(arm)
            groups += [{revision: arm} for arm in arms]
        return Slot(present, [self._member(self._with_moved(group, present)) for group in groups])

    def _with_moved(self, group: dict[str, Arm], present: dict[str, Shape]) -> dict[str, Arm]:
        """Add an object's forms from revisions that keep it elsewhere, as with capabilities in the two eras."""
        latest = list(group.values())[-1]
        if not isinstance(latest, Record) or latest.inline or "method" in latest.tags:
            return group
        found = {}
        for revision, protocol in self.protocols.items():
            other = protocol.definitions.get(latest.name)
            if revision in group:
                found[revision] = group[revision]
            elif revision not in present and isinstance(other, Record) and not other.inline:
                found[revision] = other
        return found

    def _member(self, arms: dict[str, Arm]) -> Member:
        key = tuple(arms.items())
        if key in self.members:
            return self.members[key]
        member = self.members[key] = Member(arms)
        for name in sorted({name for record in member.records.values() for name in record.fields}):
            present = {rev: r.fields[name].shape for rev, r in member.records.items() if name in r.fields}
            if self.opaque and self.is_user_data(member, name):
                member.fields[name] = Slot(present, opaque=True)
            else:
                member.fields[name] = self._slot(present)
        items = {revision: arm.item for revision, arm in arms.items() if isinstance(arm, ListOf | MapOf)}
        if items and (member.kind == "list" or set(items.values()) != {ANY}):
            member.item = self._slot(items)
        if not member.records:
            del self.members[key]  # It was there only so that a recursive type would find itself.
        return member

    def is_user_data(self, member: Member, key: str) -> bool:
        """Whether a field holds the user's own data, such as a tool's schema."""
        return any(f"{record.name}.{key}" in self.user_data for record in member.records.values())

    def walk(self, *revisions: str) -> Iterator[tuple[str, str, str, Slot]]:
        """Each slot that all the given revisions have, with its method, its part and its path within that part."""
        wanted = set(revisions)

        def visit(slot: Slot, path: str, inside: tuple[Member, ...]) -> Iterator[tuple[str, Slot]]:
            if not slot.shapes.keys() >= wanted:
                return
            yield path, slot
            for member in slot.members:
                if member not in inside and member.arms.keys() >= wanted:
                    here = path + qualifier(slot, member)
                    for key, inner in member.fields.items():
                        yield from visit(inner, f"{here}.{key}", (*inside, member))
                    if member.item:
                        yield from visit(
                            member.item, here + ("[]" if member.kind == "list" else ".*"), (*inside, member)
                        )

        for (method, part), root in self.roots.items():
            yield from ((method, part, path, slot) for path, slot in visit(root, part, ()))


def qualifier(slot: Slot, member: Member) -> str:
    """What a path says to single out one of several kinds of object, such as `(audio)`."""
    tags = member.latest.tags if isinstance(member.latest, Record) else {}
    if not tags or sum(1 for other in slot.members if other.records) < 2:
        return ""
    return f"({','.join(map(str, tags.values()))})"


def _joined(arms: list[Arm]) -> list[Arm]:
    """Arms of one JSON type that differ only in their items or bounds become one, as no test tells them apart."""
    groups: dict[object, list[Arm]] = {}
    for arm in arms:
        groups.setdefault(arm if isinstance(arm, Record | Const) else kind(arm), []).append(arm)
    joined = []
    for first, *others in groups.values():
        if others and isinstance(first, Scalar | ListOf | MapOf):
            schemas = [bounds_schema(bounds_of(arm)) for arm in (first, *others)]
            first = replace(first, bounds=((ALSO, json.dumps({"anyOf": schemas})),) if all(schemas) else ())
        if others and isinstance(first, ListOf | MapOf):
            items = (arm.item for arm in others if isinstance(arm, ListOf | MapOf))
            first = replace(first, item=shapes.union(first.item, *items))
        joined.append(first)
    return joined


def _distinct(arms: list[Arm]) -> list[Arm]:
    """Leave out a record that is another one with fewer optional fields."""

    def within(one: Arm, other: Arm) -> bool:
        return (
            isinstance(one, Record)
            and isinstance(other, Record)
            and one.required == other.required
            and one.fields.items() < other.fields.items()
        )

    return [arm for arm in arms if not any(within(arm, other) for other in arms)]


def _likeness(old: Arm, new: Arm, alone: bool) -> float:
    """Above 0 if `new` can be the next form of `old`. `alone` says that no other object could be."""
    if kind(old) != kind(new) or (isinstance(old, Const) and old != new):
        return 0
    if not (isinstance(old, Record) and isinstance(new, Record)):
        return 1 if type(old) is type(new) else 0.001
    shared = old.fields.keys() & new.fields.keys()
    if any(old.tags[key] != new.tags[key] for key in old.tags.keys() & new.tags.keys()) and old.name != new.name:
        return 0
    overlap = len(shared) / (len(old.fields.keys() | new.fields.keys()) or 1)
    same = sum(old.fields[key] == new.fields[key] for key in shared) / 1000
    if old.name == new.name or alone or (old.tags and old.tags == new.tags) or old.required & new.required:
        return 0.001 + overlap + same + (old.name == new.name and old.inline == new.inline)
    return overlap + same if overlap > 0.5 else 0
