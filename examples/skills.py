"""A skill that the model reads when it needs it, a prompt template and an extension's command."""

from pathlib import Path

import greenroom
from greenroom.testing import ScriptedModel, call

library = Path(__file__).parent / "library"
model = ScriptedModel(call("read_skill", name="release-notes"), "Added: skills.")
agent = greenroom.spawn(
    "writer", llm=model, skills=library / "skills", prompts=library / "prompts", extensions=library / "extensions"
)

for command in agent.commands():
    print(f"/{command.name}: {command.description}")

agent.chat("/notes 2.1")
for message in agent.history():
    print(f"{message['role']}: {message['content']}")
print(agent.chat("/words one two three").content)
