"""Matches a revision's rules to its changes, and says which rule to write where one is missing."""

import json

from .changes import Change
from .problems import Problem
from .prose import Rule
from .protocol import Protocol

_MISFIT = ("refuse", "replace", "map", "drop", "single", "wrap", "pluck", "split", "fold", "keep")
_ABSENT = ("default", "stamp", "refuse")
OPS = {
    "field-added": (*_ABSENT, "mirror", "drop"),
    "field-removed": (*_ABSENT, "mirror", "drop"),
    "field-required": _ABSENT,
    "field-optional": _ABSENT,
    "field-renamed": ("rename",),
    "member-added": _MISFIT,
    "member-removed": _MISFIT,
    "type-changed": (*_MISFIT[:6], "keep", "wrap-output", "wrap-schema", "object-schema"),
    "bounds-changed": ("limit", "keep"),
}
SETTINGS: dict[str, tuple[str, type]] = {
    "default": ("value", object),
    "replace": ("to", object),
    "map": ("to", dict),
    "pluck": ("to", dict),
    "mirror": ("to", str),
    "rename": ("to", str),
    "wrap": ("to", str),
    "wrap-output": ("to", str),
    "wrap-schema": ("to", str),
}
_QUESTIONS = {
    "field-added": "is a new required field, and older peers do not send it",
    "field-removed": "is gone, and older peers require it",
    "field-required": "is now required, and older peers may leave it out",
    "field-optional": "is now optional, and older peers require it",
    "member-added": "has a new union member, which older peers cannot read",
    "member-removed": "lost a union member, which older peers may send",
    "type-changed": "has another type",
    "bounds-changed": "has other bounds",
}
_HINTS = {
    "default": 'value = ...  # what to send in its absence; "$id" makes up an identifier',
    "replace": 'to = { ... }  # the stand-in; "$key" takes a field of the original',
    "map": 'to = { new = "old" }',
    "wrap": 'to = "key"',
    "mirror": 'to = "content"',
}


def attach(changes: list[Change], protocol: Protocol) -> list[Change]:
    for index, rule in enumerate(protocol.prose.rules, 1):
        where = f"{protocol.entry.path}: rule {index} ({rule.op})"
        setting, kind = SETTINGS.get(rule.op, ("reason", str))
        if (value := getattr(rule, setting)) is None or not isinstance(value, kind):
            raise Problem(
                f"{where} needs `{setting}`" + {"dict": ", a table", "str": ", a string"}.get(kind.__name__, "")
            )
        matched = [change for change in changes if _matches(rule, change, protocol)]
        if not matched:
            raise Problem(f"{where} fits no difference from the revision before; `mcpgen diff` lists them")
        for change in matched:
            # A union member has one fate: the first rule that can apply.
            if not (change.label and change.rules) and (rule.op != "replace" or _has_place(rule.to, change)):
                change.rules.append(rule)
    return changes


def _has_place(template: object, change: Change) -> bool:
    """Whether the stand-in that a template makes can go where the original was."""
    records = [record for member in change.slot.members for record in member.records.values()]
    return not (isinstance(template, dict) and records) or any(r.tags.items() <= template.items() for r in records)


def _matches(rule: Rule, change: Change, protocol: Protocol) -> bool:
    def among(name: str | None, names: tuple[str | None, ...]) -> bool:
        return name in names or any(name == protocol.own_names.get(other or "", other) for other in names)

    record = change.owner.records.get(change.old) if change.owner else None
    wire = record.fields[change.key].wire if record and change.key in record.fields else None
    return (
        rule.op in OPS[change.kind]
        and bool(rule.field or rule.member)
        and (rule.type is None or among(rule.type, change.types))
        and rule.field in (None, change.key, wire)
        and among(rule.member, (change.label,))
    )


def undecided(change: Change) -> bool:
    settling = _ABSENT if change.kind.startswith("field") else OPS[change.kind]
    return change.needs_rule and bool(change.paths) and not any(rule.op in settling for rule in change.rules)


def demand(changes: list[Change], protocols: dict[str, Protocol]) -> None:
    """Stop if a difference needs a decision that no rule makes."""
    open_ = {(change.new, change.id): change for change in sorted(changes, key=lambda c: -c.moved) if undecided(change)}
    if open_:
        requests = [_request(change, changes, protocols[change.new]) for change in open_.values()]
        # Both halves of a renamed field ask for the same rule.
        requests = list({request.partition("# Add to")[2]: request for request in requests}.values())
        count = f"{len(requests)} differences need" if len(requests) > 1 else "1 difference needs"
        raise Problem(f"{count} a decision. Nothing was written.\n\n" + "\n\n".join(requests))


def _request(change: Change, changes: list[Change], protocol: Protocol) -> str:
    first, *more = change.paths
    what = change.label or change.detail
    lines = [
        f"# {change.new}: {first}{f' (and {len(more)} more places)' if more else ''}",
        f"# {change.types[0]}.{change.key} {_QUESTIONS[change.kind]}{f': {what}' if what else ''}",
        f"# Add to {protocol.entry.path}:",
        "[[rules]]",
        f"type = {json.dumps(change.types[0])}",
    ]
    if pair := _likely_rename(change, changes):
        lines += [
            f"field = {json.dumps(pair[0])}",
            'op = "rename"  # if it is the same field',
            f"to = {json.dumps(pair[1])}",
        ]
    else:
        ops = [
            op for op in OPS[change.kind] if op in (_ABSENT if change.kind.startswith("field") else (*_MISFIT, "limit"))
        ]
        ops = [op for op in ops if op not in ("stamp", "split", "fold", "pluck")]
        lines.append(f"field = {json.dumps(change.key)}")
        lines += [f"member = {json.dumps(change.label)}"] if change.label else []
        lines.append(f'op = "{ops[0]}"  # or {", ".join(ops[1:])}')
        lines += [_HINTS[op] if op == ops[0] else f"# with {op}: {_HINTS[op]}" for op in ops if op in _HINTS]
    return "\n".join([*lines, 'reason = "..."'])


def _likely_rename(change: Change, changes: list[Change]) -> tuple[str, str] | None:
    """The old and new key, if a field of the same type came as this one went, or went as it came."""
    for other in changes:
        kinds = {change.kind: change, other.kind: other}
        if kinds.keys() == {"field-added", "field-removed"} and (other.owner, other.new) == (change.owner, change.new):
            went, came = kinds["field-removed"], kinds["field-added"]
            if went.slot.shapes[went.old] == came.slot.shapes[came.new]:
                return went.key, came.key
    return None
