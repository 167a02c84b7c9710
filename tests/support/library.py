"""Folders of skills, templates, extensions and definitions."""

import json
import textwrap

BASIC = {"id": "clerk", "name": "Clerk", "description": "A shop's clerk.", "goal": "Help."}


def write(folder, files):
    """Each value is bytes, text to dedent, or JSON data."""
    for name, content in files.items():
        if not isinstance(content, bytes):
            content = (textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)).encode()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def skill(name, description="Does a thing.", body="The steps.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n"


def definition(**fields):
    return json.dumps(BASIC | fields)


async def parrot(prompt):
    """A model that says back the last message."""
    return prompt["messages"][-1]["content"]
