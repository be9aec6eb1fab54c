"""All revisions together: loaded in order under stable names, aligned, and compared with their neighbours."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from ..ingest import shapes
from ..ingest.prose import RevisionProse, Rule
from ..ingest.shapes import Record, Ref
from ..ingest.spec import Spec, SpecFile
from ..problems import Problem
from .alignment import Alignment
from .changes import Change, compare
from .protocol import Protocol, corrected, derive_all, with_deprecations
from .rules import attach_rules


class History:
    """Every revision of a spec, oldest first. `protocols` takes the place of the spec's own."""

    def __init__(self, spec: Spec, protocols: Iterable[Protocol] | None = None) -> None:
        self.spec = spec
        self.revisions: dict[str, Protocol] = {}
        before = None
        for protocol in protocols or derive_all(spec, spec.sources(spec.revisions.values())):
            lender = self._next_built_in(protocol.entry)
            stable = _stable(before, protocol) if before else protocol
            before = corrected(stable, lender.prose.errata if lender else {})
            self.revisions[protocol.name] = with_deprecations(before, spec.features)

    def _next_built_in(self, entry: SpecFile[RevisionProse]) -> SpecFile[RevisionProse] | None:
        """A revision that a project puts before one of mcpgen's has some of that one's differences and defects."""
        entries = list(self.spec.revisions.values())
        later = entries[list(self.spec.revisions).index(entry.name) :] if entry.name in self.spec.revisions else []
        return None if entry.is_built_in else next((other for other in later if other.is_built_in), None)

    @cached_property
    def extensions(self) -> dict[str, Protocol]:
        """Every extension, by its short name."""
        entries = self.spec.extensions
        for protocol in self.revisions.values():
            for name in set(protocol.prose.extensions) - entries.keys():
                raise Problem(f"{protocol.entry.path}: there is no extension {name!r} in the spec folder")
        derived = derive_all(self.spec, self.spec.sources(entries.values()))
        return {protocol.name: with_deprecations(corrected(protocol), {}) for protocol in derived}

    def extensions_of(self, revision: str) -> list[str]:
        """The names of the extensions that a revision has."""
        prose = self.revisions[revision].prose
        # A schema file that is only being compared has those of the revision that it would follow.
        known = revision if revision in self.spec.revisions else prose.follows
        names = [
            name for name in self.extensions if name in prose.extensions or known in self.spec.revisions_with(name)
        ]
        # A project's own takes the place of a built-in one with the same identifier.
        names.sort(key=lambda name: not self.extensions[name].entry.is_built_in)
        return sorted({self.extensions[name].extension_prose.identifier: name for name in names}.values())

    @cached_property
    def alignment(self) -> Alignment:
        """The one tree of all revisions."""
        return Alignment(list(self.revisions.values()))

    @cached_property
    def changes(self) -> list[Change]:
        """Every difference that a revision brings, with the rules that apply to it."""
        protocols = list(self.revisions.values())
        changes = []
        for rank, new in enumerate(protocols):
            brought = list(self._brought(new.name))
            lender = self._next_built_in(new.entry)
            later = [self.revisions[lender.name]] if lender and lender.name in self.revisions else []
            lenders = {change: [*protocols[self.rank(change.old) + 1 : rank], *later] for change in brought}
            attach_rules(brought, new, lenders, self.fillers(new.name))
            changes += brought
        return changes

    def _brought(self, new: str) -> Iterator[Change]:
        """What comes back after an absence is compared with its last form, and all else with the revision before."""
        fields = [slot for member in self.alignment.members.values() for slot in member.fields.values()]
        slots = [slot for slot in (*self.alignment.roots.values(), *fields) if new in slot.shapes]
        since: set[str] = set()
        for old in reversed(list(self.revisions)[: self.rank(new)]):
            if any(old in slot.shapes and since.isdisjoint(slot.shapes) for slot in slots):
                for change in compare(self.alignment, old, new):
                    holders = change.owner.arms if change.owner and "field" in change.kind else change.slot.shapes
                    if since.isdisjoint(holders):
                        yield change
            since.add(old)

    def rank(self, revision: str) -> int:
        """A revision's place in the order; a newer one ranks higher."""
        return list(self.revisions).index(revision)

    def fillers(self, revision: str) -> dict[str, Rule]:
        """Defaults for a field of any type, which also hold in types that no older revision had."""
        protocols = list(self.revisions.values())[: self.rank(revision) + 1]
        rules = (rule for protocol in protocols for rule in protocol.prose.rules if not rule.kind)
        return {rule.field: rule for rule in rules if rule.op in ("default", "stamp") and rule.field and not rule.type}

    def features(self, revision: str) -> list[str]:
        """The rows of the matrix that a revision has."""
        protocol = self.revisions[revision]
        for name in protocol.prose.features.keys() - self.spec.features.keys():
            raise Problem(f"{protocol.entry.path}: the feature {name!r} is not in features.toml")
        return [
            name
            for name, feature in self.spec.features.items()
            if protocol.prose.features.get(name, feature.method in protocol.methods or protocol.has(feature.type or ""))
        ]

    def span(self, names: list[str]) -> str:
        """Some revisions in words, which stay true when a revision that changes nothing here is added."""
        order = list(self.revisions)
        if names == order[order.index(names[0]) :]:
            return f"Since {names[0]}"
        if len(names) > 2 and names == order[order.index(names[0]) :][: len(names)]:
            return f"From {names[0]} to {names[-1]}"
        return f"In {' and '.join(names)}"


def _stable(before: Protocol, protocol: Protocol) -> Protocol:
    """Give definitions and fields the names that they had before."""
    names = {own: stable for stable, own in before.own_names.items() if own in protocol.definitions}
    names = {own: stable for own, stable in names.items() if stable not in protocol.definitions}
    named = _with_fields(before, _with_names(protocol, names))
    # A renamed field hides the definitions under it, and a rule may call its type by either name: so go round twice.
    for _ in range(2):
        if not (found := _renames(before, named)):
            break
        names |= found
        named = _with_fields(before, _with_names(protocol, names))
    return named


def _with_names(protocol: Protocol, names: dict[str, str]) -> Protocol:
    def stable(name: str) -> str:
        return names.get(name, name)

    methods = {
        name: replace(
            m, definition=stable(m.definition), params=stable(m.params), results=tuple(map(stable, m.results))
        )
        for name, m in protocol.methods.items()
    }
    definitions = shapes.renamed(protocol.definitions, names) if names else protocol.definitions
    return Protocol(protocol.entry, definitions, methods, {old: own for own, old in names.items()})


def _with_fields(before: Protocol, protocol: Protocol) -> Protocol:
    definitions = dict(protocol.definitions)
    rules = [rule for rule in protocol.prose.rules if rule.op == "rename"]
    for name, record in protocol.definitions.items():
        if isinstance(record, Record) and isinstance(old := before.definitions.get(name), Record):
            keys = {}
            for key, field in old.fields.items():
                wire = field.wire or key
                for rule in rules:
                    if rule.type in (None, name, protocol.own_names.get(name)) and rule.field in (key, wire):
                        wire = str(rule.to)
                if wire != key and wire in record.fields and wire not in old.fields:
                    keys[wire] = key
            for wire, key in keys.items():
                if key in record.fields and key not in keys:
                    raise Problem(
                        f"{protocol.entry.path}: {name} has both `{key}` and `{wire}`, which a rule made one field. "
                        "Remove that `rename` rule, or give it a `type`."
                    )
            if keys:
                fields = {keys.get(k, k): replace(f, wire=k) if k in keys else f for k, f in record.fields.items()}
                definitions[name] = replace(record, fields=fields)
    return replace(protocol, definitions=definitions)


def _renames(old: Protocol, new: Protocol) -> dict[str, str]:
    """New names that stand exactly where a name that is gone stood."""
    pairs = {(m.definition, new.methods[name].definition) for name, m in old.methods.items() if name in new.methods}
    errors = [[(name, code) for name, code in p.errors.items() if name in p.definitions] for p in (old, new)]
    pairs |= {(one, other) for one, was in errors[0] for other, now in errors[1] if was == now}
    for *_, slot in Alignment([old, new]).walk(old.name, new.name):
        candidates = [(m.arms.get(old.name), m.arms.get(new.name)) for m in slot.members]
        for one, other in [(slot.shapes[old.name], slot.shapes[new.name]), *candidates]:
            if isinstance(one, Ref | Record) and type(other) is type(one):
                pairs.add((one.name, other.name))

    def inline(protocol: Protocol, name: str) -> bool:
        return getattr(protocol.definitions[name], "inline", False)

    moved = [
        (one, other)
        for one, other in sorted(pairs)
        if one not in new.definitions and other not in old.definitions and inline(old, one) == inline(new, other)
    ]
    uses = Counter(name for pair in moved for name in pair)
    return {other: one for one, other in moved if uses[one] == uses[other] == 1}
