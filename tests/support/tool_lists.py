"""Tool lists for typed clients: ordinary, odd, hostile and random."""

import random


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(name, arguments=None, output=None, **more):
    return {"name": name, "inputSchema": arguments or obj(), **({"outputSchema": output} if output else {}), **more}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
RAN = "raise SystemExit('ran')"
HOSTILE = [
    f'"""\n{RAN}\n"""',
    f"'''\n{RAN}\n'''",
    f'\\"""; {RAN}; """',
    f'""""; {RAN} #',
    f"x\r{RAN}\u2028{RAN}\x0c\x85",
    f'"]; {RAN}; x = ["',
    "ends in a backslash\\",
    'ends in a quote"',
    "\\N{bad} \\x \\u12",
    "{{ 7 * 7 }} {% raw %} {x} %s",
    "nul\x00 esc\x1b[2J \u202edesrever \u200b",
    "# type: ignore\n# fmt: off\n# noqa\n  \n\ttabbed  ",
    "None | Optional[str], Union[a, b]",
]
ODD_NAMES = [
    *(
        "class",
        "None",
        "import",
        "async",
        "match",
        "self",
        "list",
        "str",
        "dict",
        "int",
        "field",
        "models",
        "type",
        "l",
    ),
    *(
        "Result",
        "Any",
        "UNSET",
        "Struct",
        "Literal",
        "extra",
        "value",
        "mro",
        "_call",
        "_client",
        "__init__",
        "__debug__",
    ),
    *("get-user", "get.user", "get_user", "getUser", "GetUser", "get_user_2", "a/b c", "2fa", "", " ", "-", "$ref"),
    *(
        "天气",
        "погода",
        "مرحبا",
        "मौसम",
        "\ufb01le",
        "file",
        "\uff43lass",
        "é",
        "e\u0301",
        "İ",
        "ß",
        "²",
        "\u0301",
        "🙂",
    ),
    *("x" * 300, "x" * 301, "properties", "required", "enum", "a.b", "UnsetType", "x\u2028y\u202e\x85", "it's"),
]


def random_schema(rng: random.Random, depth=0):
    """Mostly sound, with every keyword that is read, and now and then a value of the wrong type."""

    def inner():
        return random_schema(rng, depth + 1)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    names = rng.sample(ODD_NAMES + HOSTILE[:2], rng.randint(1, 3))
    leaves = [
        lambda: {"type": rng.choice(["string", "integer", "number", "boolean", "null", "object", "array"])},
        lambda: {"type": rng.sample(["string", "integer", "number", "null", "array"], 2), "nullable": True},
        lambda: {"enum": rng.sample([*HOSTILE, 1, -2, 2**70, 1.5, True, None, [1], {"a": 1}], 3)},
        lambda: {"const": rng.choice(ODD_NAMES), "description": rng.choice(HOSTILE), "default": rng.choice(HOSTILE)},
        lambda: {"$ref": rng.choice(["#", "#/$defs/a", "#/$defs/Any", "#/$defs/天", "#/nowhere"])},
        lambda: {
            rng.choice(["type", "enum", "items", "properties", "required", "anyOf"]): rng.choice([1, "x", [[]], {}])
        },
        lambda: rng.choice([True, False, {}, None, "string"]),
    ]
    branches = [
        lambda: obj(*names[:1], **{name: inner() for name in names}) | {"description": rng.choice(HOSTILE)},
        lambda: obj(**{name: inner() for name in names}) | {"additionalProperties": inner()},
        lambda: {"type": "object", "additionalProperties": inner()},
        lambda: {"type": "array", "items": inner()},
        lambda: {"type": "array", "prefixItems": several()},
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): several()},
    ]
    return rng.choice(leaves if depth > 2 or (depth and rng.random() < 0.4) else branches)()


def random_tools(seed, count):
    rng = random.Random(seed)

    def document(root):
        return root | {"$defs": {name: random_schema(rng, 1) for name in ("a", "Any", "天")}}

    return [
        tool(f"t{n}", document(obj("a", a=random_schema(rng), b=random_schema(rng))), document(random_schema(rng)))
        for n in range(count)
    ]
