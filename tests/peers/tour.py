"""The round that each Python client makes. README.md has the form of its report."""

import json
import sys

JOB = json.loads(sys.argv[1])
ANSWER = {"sure": True}
report = {"progress": [], "questions": [], "calls": {}, "reads": {}, "gets": {}}


async def on_progress(progress, total, message):
    report["progress"].append({"progress": progress, "total": total, "message": message})


async def on_form(context, params):
    from mcp.types import ElicitResult

    report["questions"].append(params.message)
    return ElicitResult(action="accept", content=ANSWER)


async def attempt(pending):
    try:
        return (await pending).model_dump(mode="json", by_alias=True, exclude_none=True)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


async def tour(session, revision, call_tool):
    """`session` has the methods of the official SDK's `ClientSession`."""
    report["revision"] = revision
    for kind in ("tools", "resources", "prompts"):
        listed = await attempt(getattr(session, f"list_{kind}")())
        report[kind] = listed.get(kind, listed)

    def listed(kind, key):
        return [item[key] for item in report[kind]] if isinstance(report[kind], list) else []

    for name in listed("tools", "name"):
        report["calls"][name] = await attempt(call_tool(name, JOB["arguments"].get(name, {})))
    for uri in listed("resources", "uri"):
        report["reads"][uri] = await attempt(session.read_resource(uri))
    for name in listed("prompts", "name"):
        report["gets"][name] = await attempt(session.get_prompt(name, JOB["arguments"].get(name, {})))
    print(json.dumps(report))
